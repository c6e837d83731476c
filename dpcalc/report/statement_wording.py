"""The fixed sentences of the privacy statement."""

ADJACENCY = {
    "add-remove": "neighbouring data sets differ in whether the {unit} is present.",
    "zero-out": "in the neighbouring data set, the {unit} keeps the same place and contributes nothing.",
    "replace": "in the neighbouring data set, any other {unit} takes that place.",
}

TRUST = {
    "central": "central DP. Whoever runs the stages sees the raw data, and is trusted to add the noise.",
    "record": (
        "each client adds the noise of the federated stages itself, so for those the guarantee also holds "
        "against the server. Any other stage trusts whoever runs it."
    ),
    "client": "central DP. The server sees the clients' updates, and is trusted to add the noise.",
}

TRUST_UNDER_SECURE_AGGREGATION = {
    "record": f"{TRUST['record']} Secure aggregation also hides each update, for which no credit is taken.",
    "client": (
        "central DP, with secure aggregation. The server sees no single update, but it sees their sum "
        "without noise, and is trusted to add that. Each client is trusted to clip its own update."
    ),
}

CLIPPING = (
    "Each {unit}'s contribution to a step is clipped in L2 norm, and the sum gets Gaussian noise of sigma "
    "times that norm."
)

TUNING = {
    "counted": "counted. The plan says that every trial on the private data is among these stages.",
    "random-trials": "a random number of trials is counted, on the conditions below. No other trial is.",
    "public-data": "it used only public data, the plan says, and so costs nothing.",
    "none": "there was none, the plan says: the settings were fixed before the data was read.",
    "not-counted": "not counted. Any trial on the private data is outside this guarantee.",
    None: "the plan does not say how the settings were chosen, so take it as not counted.",
}
TUNING_LEAKS = (
    "The choice of hyperparameters, if they were tried on the private data. It can reveal something of that."
)

LARGER_UNITS = {
    "record": "Any {person} with more than {records}, who gets a weaker guarantee.",
    "client": "A person whose records lie with several clients, who gets a weaker guarantee.",
}
SPLIT_GROUPS = "Any {person} whose records lie with several clients, as each client is accounted alone."
NOT_COVERED = (
    "Anything else that reads the same data: preprocessing, evaluation, logged losses, and other models.",
    "The size of the data set{parts}. Sizes are treated as public.",
    "Whether the code does what the plan says. An audit can refute that, and can never prove it.",
    "Leaks through the implementation: a predictable seed, floating-point noise, or timing.",
    "Access to the raw data, which is a matter of security.",
    "What the model reveals about people in general, which it would also learn without any one {unit}.",
)
