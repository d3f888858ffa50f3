//! The route by which a statement reaches a table.

use std::fmt;

use crate::catalog::Table;

/// How a statement reaches a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Via {
    Direct,
    View(String),
    Function(String),
    Trigger(String),
    /// The row security of the table with this name.
    Policy(String),
    /// The referential action of a foreign key.
    Cascade,
    /// The delete with which `REPLACE` resolves a conflict.
    Replace,
}

impl Via {
    pub fn is_trigger_of(&self, table: &Table) -> bool {
        matches!(self, Self::Trigger(name) if table.triggers.iter().any(|trigger| trigger.name == *name))
    }

    pub fn is_trigger_or_function(&self) -> bool {
        matches!(self, Self::Trigger(_) | Self::Function(_))
    }

    /// The route to what a view reads. Only the first part of a route is kept.
    pub fn through_view(&self, view: &Table) -> Self {
        if *self == Self::Direct { Self::View(view.name.clone()) } else { self.clone() }
    }
}

/// Writes nothing for a direct access, and otherwise a space and a phrase.
impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Direct => Ok(()),
            Self::View(name) => write!(f, " through `{name}`"),
            Self::Function(name) => write!(f, " through `{name}()`"),
            Self::Trigger(name) => write!(f, " through trigger `{name}`"),
            Self::Policy(table) => write!(f, " through a policy of `{table}`"),
            Self::Cascade => f.write_str(" through a foreign key"),
            Self::Replace => f.write_str(" through REPLACE"),
        }
    }
}
