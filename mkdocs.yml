site_name: dpcalc
site_description: A privacy accountant and noise calibrator for differentially private training
# Pages then open from disk as well as from a server.
use_directory_urls: false

# The site asks nothing of any other host. So it has no web fonts, and no repo_url, whose stars the theme fetches.
theme:
  name: material
  font: false
  icon:
    logo: material/epsilon
  features:
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra:
  generator: false
extra_css:
  - assets/site.css

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guides:
      - Choose sigma for a job: guides/choose-sigma.md
      - Fine-tune a language model: guides/language-model.md
      - My loader shuffles: guides/shuffling.md
      - Account for a federation: guides/federated-training.md
      - Gate and audit in CI: guides/gate-and-audit.md
  - Reference:
      - Glossary: glossary.md
      - Pitfalls: pitfalls.md
      - Commands: commands.md
      - Python: python.md
      - Accounting:
          - Choosing the options: choosing.md
          - Exploring trade-offs: explore.md
          - Attack risk: gdp.md
          - Stages: stages.md
          - Correlated noise: correlated-noise.md
          - Federations: federation.md
      - In a training loop:
          - Live accountant: accountant.md
          - Opacus: opacus.md
          - Samplers: samplers.md
      - Budgets:
          - Plan files: plans.md
          - Configs: configs.md
          - CI: ci.md
          - Auditing the code: audit.md
          - Privacy statement: statement.md
      - Calibration:
          - Short trainings: calibration.md
          - Your data: data.md
          - Pretrained models: pretrained.md
          - In a federation: federated-calibration.md
  - Internals:
      - Methods: methods.md
      - Proofs: proofs.md
      - Studies: studies.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
