//! Values that stay the same within a statement and differ from batch to batch: a clock that rowmill has not fixed,
//! and the ids of the transaction and the connection.

use std::fmt;

use super::via::Via;
use crate::base::span::Span;

/// One use of such a value.
#[derive(Clone)]
pub(crate) struct TransactionValue {
    pub origin: ValueOrigin,
    pub via: Via,
    pub span: Span,
    /// Whether it is compared or computed with, and not only stored.
    pub is_decisive: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ValueOrigin {
    Clock,
    /// A function of the server's, such as `txid_current`.
    Function(String),
}

impl fmt::Display for ValueOrigin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Clock => f.write_str("the clock"),
            Self::Function(name) => write!(f, "`{name}()`"),
        }
    }
}
