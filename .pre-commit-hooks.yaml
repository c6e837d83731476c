- id: dpcalc-check
  name: dpcalc check
  description: Fails unless the plan's stages are proven to stay inside its privacy budget.
  entry: dpcalc check
  # A plan that reads an Opacus checkpoint also needs `additional_dependencies: [torch]` in your config.
  language: python
  # A plan can point at any file, and pre-commit lists no deleted ones, so no filter on files is safe.
  always_run: true
  pass_filenames: false
