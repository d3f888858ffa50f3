//! Typed parameters. A value is checked against its type here, once, whether it came from the file or `--set`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::span::Spanned;
use crate::job::parse;

#[derive(Clone, Debug)]
pub struct Param {
    pub name: Spanned<String>,
    pub ty: Type,
    pub default: Option<ParamValue>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub scalar: Scalar,
    pub list: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int,
    Real,
    Text,
    Bool,
    Date,
}

/// Stored with a run, so the variants' names are part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParamValue {
    Int(i64),
    Real(f64),
    Text(String),
    Bool(bool),
    Date(String),
    List(Vec<ParamValue>),
}

pub type Values = BTreeMap<String, ParamValue>;

impl Scalar {
    pub(crate) const NAMES: [(&str, Scalar); 5] =
        [("int", Self::Int), ("real", Self::Real), ("text", Self::Text), ("bool", Self::Bool), ("date", Self::Date)];

    pub(crate) fn read(self, text: &str) -> Option<ParamValue> {
        let number = || text.trim().replace('_', "");
        match self {
            Self::Int => number().parse().ok().map(ParamValue::Int),
            Self::Real => number().parse().ok().filter(|real: &f64| real.is_finite()).map(ParamValue::Real),
            Self::Text => (!text.contains('\0')).then(|| ParamValue::Text(text.to_owned())),
            Self::Bool => text.trim().to_lowercase().parse().ok().map(ParamValue::Bool),
            Self::Date => {
                // Dates are compared as text, so only the one spelling that sorts correctly will do.
                let date: jiff::civil::Date = text.trim().parse().ok()?;
                (date.to_string() == text.trim()).then(|| ParamValue::Date(date.to_string()))
            }
        }
    }
}

impl Type {
    pub(crate) fn misfit(self, text: &str) -> Diagnostic {
        let one = match self.scalar {
            Scalar::Int => "a whole number that fits in 64 bits, such as 1_000",
            Scalar::Real => "a number with a decimal point, such as 0.25",
            Scalar::Text => "text in quotes, such as \"north\"",
            Scalar::Bool => "true or false",
            Scalar::Date => "a day of the calendar as YYYY-MM-DD, such as 2024-01-31",
        };
        let help = if self.list { format!("write [a, b, …], where each is {one}") } else { format!("write {one}") };
        Diagnostic::error(format!("`{text}` does not fit the type `{self}`")).help(help)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = format!("{:?}", self.scalar).to_lowercase();
        if self.list { write!(f, "[{name}]") } else { f.write_str(&name) }
    }
}

impl fmt::Display for ParamValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(int) => write!(f, "{int}"),
            Self::Real(real) => write!(f, "{real:?}"),
            Self::Text(text) | Self::Date(text) => write!(f, "{text:?}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}

/// The value of every parameter: from `settings`, else from `saved`, else its default.
pub fn bind(params: &[Param], settings: &[(String, String)], saved: &Values) -> Result<Values, Vec<Diagnostic>> {
    let names = || params.iter().map(|param| &param.name.value);
    let mut errors = Vec::new();
    for (index, (name, _)) in settings.iter().enumerate() {
        if !names().any(|known| known == name) {
            let known = if params.is_empty() { "none".to_owned() } else { listed(names()) };
            let error = Diagnostic::error(format!("--set names `{name}`, which is not a parameter of this job"));
            errors.push(error.help(format!("its parameters: {known}")).suggest(name, names()));
        } else if settings[..index].iter().any(|(earlier, _)| earlier == name) {
            errors.push(Diagnostic::error(format!("--set gives `{name}` twice")).help("keep one of the two"));
        }
    }
    let mut values = Values::new();
    for param in params {
        let name = &param.name.value;
        let value = match settings.iter().find(|(set, _)| set == name) {
            Some((_, text)) => parse::setting(param.ty, text)
                .ok_or_else(|| param.ty.misfit(text).label(format!("set by --set {name}=…"))),
            None => saved.get(name).or(param.default.as_ref()).cloned().ok_or_else(|| {
                Diagnostic::error(format!("parameter `{name}` has no value")).help(format!("add --set {name}=VALUE"))
            }),
        };
        match value {
            Ok(value) => drop(values.insert(name.clone(), value)),
            Err(error) => errors.push(error.at(param.name.span)),
        }
    }
    if errors.is_empty() { Ok(values) } else { Err(errors) }
}
