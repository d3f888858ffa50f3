//! What a program printed, as values for the parameters of `write`.

use std::borrow::Cow;
use std::fmt;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::db::{Params, json};

pub struct Output {
    dialect: Dialect,
    /// Each with its colon.
    parameters: Vec<String>,
    /// For each line in turn, one for each parameter.
    values: Vec<Value>,
    lines: usize,
    /// Those sent and those printed.
    pub bytes: usize,
}

pub struct Line<'a> {
    parameters: &'a [String],
    values: &'a [Value],
}

impl Params for Line<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.parameters.iter().position(|parameter| parameter == name).map(|place| &self.values[place])
    }
}

impl Output {
    pub(super) fn new<'a>(dialect: Dialect, parameters: impl Iterator<Item = &'a str>, bytes_sent: usize) -> Self {
        let mut parameters: Vec<_> = parameters.map(str::to_owned).collect();
        parameters.sort();
        parameters.dedup();
        Self { dialect, parameters, values: Vec::new(), lines: 0, bytes: bytes_sent }
    }

    /// The error says what is wrong with the line.
    pub(super) fn push(&mut self, line: &[u8]) -> Result<(), String> {
        const SHOWN: usize = 200;
        self.bytes += line.len();
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let wrong = |what: &str| {
            format!("printed a line {what}: {}", String::from_utf8_lossy(&line[..line.len().min(SHOWN)]).trim_end())
        };
        let Fields(fields) = serde_json::from_slice(line).map_err(|error| {
            let is_cut_short = error.is_eof() && !line.ends_with(b"\n");
            wrong(if is_cut_short { "that was cut short" } else { "that is not a JSON object" })
        })?;
        for name in self.parameters.iter().map(|parameter| &parameter[1..]) {
            let (_, value) = fields
                .iter()
                .rfind(|(key, _)| key.0 == name)
                .ok_or_else(|| wrong(&format!("with no field \"{name}\"")))?;
            self.values.push(
                json::read_value(self.dialect, value.get())
                    .ok_or_else(|| wrong(&format!("with a malformed \"{name}\"")))?,
            );
        }
        self.lines += 1;
        Ok(())
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let width = self.parameters.len();
        (0..self.lines)
            .map(move |line| Line { parameters: &self.parameters, values: &self.values[line * width..][..width] })
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's fields, with their values still as the program wrote them.
struct Fields<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
