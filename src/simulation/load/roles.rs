//! What each column of a load's table holds, by its name.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// With how many seconds a plain number in it stands for, if the name says.
    Time(Option<f64>),
    Date,
    Input,
    Output,
    /// A request's size, where input and output are not given apart.
    Tokens,
    /// Requests in this many seconds.
    Rate(f64),
    /// Requests from one row's time until the next's.
    Count,
}

const NAMES: &[(Role, &[&str])] = &[
    (
        Role::Time(None),
        &[
            "timestamp",
            "time",
            "datetime",
            "datepertime",
            "ts",
            "t",
            "arrival",
            "arrivaltime",
            "arrivedat",
            "createdat",
            "starttime",
            "starttimes",
            "times",
            "timestamps",
            "timelocal",
        ],
    ),
    (Role::Time(Some(1.0)), &["second", "seconds", "timeseconds"]),
    (Role::Time(Some(0.001)), &["ms", "milliseconds", "timems", "timestampms"]),
    (Role::Time(Some(60.0)), &["minute", "minutes", "timemin"]),
    (Role::Time(Some(3600.0)), &["hour", "hours"]),
    (Role::Date, &["date", "day"]),
    (
        Role::Input,
        &[
            "contexttokens",
            "inputtokens",
            "prompttokens",
            "requesttokens",
            "inputlength",
            "inputlens",
            "numprefilltokens",
        ],
    ),
    (
        Role::Output,
        &[
            "generatedtokens",
            "outputtokens",
            "completiontokens",
            "responsetokens",
            "outputlength",
            "outputlens",
            "numdecodetokens",
        ],
    ),
    (Role::Tokens, &["tokens", "totaltokens"]),
    (
        Role::Rate(1.0),
        &[
            "rate",
            "rps",
            "qps",
            "requestrate",
            "requestspersecond",
            "requestspersec",
            "requestspers",
            "reqpersec",
            "reqpers",
        ],
    ),
    (Role::Rate(60.0), &["rpm", "requestsperminute", "requestspermin", "reqpermin"]),
    (Role::Count, &["requests", "reqs", "count", "requestcount"]),
];

/// Without what people change in a header: letter case, spaces and punctuation.
pub fn plain_name(name: &str) -> String {
    name.replace('/', "per").chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Role {
    /// `UTC` at the end of a name does not matter.
    pub fn of(name: &str) -> Option<Self> {
        let plain = plain_name(name);
        let plain = plain.strip_suffix("utc").unwrap_or(&plain);
        let role = NAMES.iter().find(|(_, names)| names.contains(&plain)).map(|(role, _)| *role)?;
        // `time (s)` names a unit, and `times` does not.
        let last_word = name.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
        let is_in_seconds = role == Self::Time(None) && last_word.is_some_and(|word| word.eq_ignore_ascii_case("s"));
        Some(if is_in_seconds { Self::Time(Some(1.0)) } else { role })
    }

    pub fn tells_time(self) -> bool {
        matches!(self, Self::Time(_) | Self::Date)
    }

    pub fn counts_tokens_apart(self) -> bool {
        matches!(self, Self::Input | Self::Output)
    }

    pub fn counts_tokens(self) -> bool {
        self.counts_tokens_apart() || self == Self::Tokens
    }

    pub fn is_amount(self) -> bool {
        matches!(self, Self::Rate(_) | Self::Count)
    }

    /// Two columns of one kind leave open which is meant.
    pub fn clashes_with(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other) || self.is_amount() && other.is_amount()
    }
}
