//! The names of the safety rules, as `allow` and diagnostics use them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    SelfRead,
    KeyChange,
    WholeResult,
    OuterJoin,
    Unbounded,
    ChunkUse,
    OtherRows,
    OwnWhere,
    SharedTarget,
    ForeignKey,
    RowOrder,
    Volatile,
    StatementTrigger,
    LossyMove,
    DateNumber,
    Swap,
    Repoint,
    UnorderedSteps,
    RowSecurity,
    SqliteVersion,
    SharedArchive,
    WiderAccess,
    Publication,
    Irreversible,
    LongLock,
}

impl Rule {
    pub const ALL: [Rule; 25] = [
        Self::SelfRead,
        Self::KeyChange,
        Self::WholeResult,
        Self::OuterJoin,
        Self::Unbounded,
        Self::ChunkUse,
        Self::OtherRows,
        Self::OwnWhere,
        Self::SharedTarget,
        Self::ForeignKey,
        Self::RowOrder,
        Self::Volatile,
        Self::StatementTrigger,
        Self::LossyMove,
        Self::DateNumber,
        Self::Swap,
        Self::Repoint,
        Self::UnorderedSteps,
        Self::RowSecurity,
        Self::SqliteVersion,
        Self::SharedArchive,
        Self::WiderAccess,
        Self::Publication,
        Self::Irreversible,
        Self::LongLock,
    ];

    /// The rule with a name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|rule| rule.name().eq_ignore_ascii_case(name))
    }

    /// The name that follows `allow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::SelfRead => "self_read",
            Self::KeyChange => "key_change",
            Self::WholeResult => "whole_result",
            Self::OuterJoin => "outer_join",
            Self::Unbounded => "unbounded",
            Self::ChunkUse => "chunk_use",
            Self::OtherRows => "other_rows",
            Self::OwnWhere => "own_where",
            Self::SharedTarget => "shared_target",
            Self::ForeignKey => "foreign_key",
            Self::RowOrder => "row_order",
            Self::Volatile => "volatile",
            Self::StatementTrigger => "statement_trigger",
            Self::LossyMove => "lossy_move",
            Self::DateNumber => "date_number",
            Self::Swap => "swap",
            Self::Repoint => "repoint",
            Self::UnorderedSteps => "unordered_steps",
            Self::RowSecurity => "row_security",
            Self::SqliteVersion => "sqlite_version",
            Self::SharedArchive => "shared_archive",
            Self::WiderAccess => "wider_access",
            Self::Publication => "publication",
            Self::Irreversible => "irreversible",
            Self::LongLock => "long_lock",
        }
    }
}
