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
    /// The names of the parameters, each with its colon.
    parameters: Vec<String>,
    /// One value for each parameter, for each line in turn.
    values: Vec<Value>,
    line_count: usize,
    /// The bytes that were sent to the program and those that it printed.
    pub bytes: usize,
    /// Whether a process was started for this batch.
    pub has_started_program: bool,
}

/// The parameter values of one printed line.
pub struct Line<'a> {
    parameters: &'a [String],
    values: &'a [Value],
}

impl Params for Line<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.parameters.iter().position(|parameter| parameter == name).map(|index| &self.values[index])
    }
}

impl Output {
    pub(super) fn new<'a>(dialect: Dialect, parameters: impl Iterator<Item = &'a str>, bytes_sent: usize) -> Self {
        let mut parameters: Vec<_> = parameters.map(str::to_owned).collect();
        parameters.sort();
        parameters.dedup();
        Self { dialect, parameters, values: Vec::new(), line_count: 0, bytes: bytes_sent, has_started_program: false }
    }

    /// Adds a printed line. The error says what is wrong with it.
    pub(super) fn push(&mut self, line: &[u8]) -> Result<(), String> {
        self.bytes += line.len();
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let fields: Fields = serde_json::from_slice(line).map_err(|error| {
            let is_cut_short = error.is_eof() && !line.ends_with(b"\n");
            bad_line(line, if is_cut_short { "that was cut short" } else { "that is not a JSON object" })
        })?;
        for parameter in &self.parameters {
            let name = &parameter[1..];
            let json = fields.get(name).ok_or_else(|| bad_line(line, &format!("with no field \"{name}\"")))?;
            let value = json::read_value(self.dialect, json);
            self.values.push(value.ok_or_else(|| bad_line(line, &format!("with a malformed \"{name}\"")))?);
        }
        self.line_count += 1;
        Ok(())
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let width = self.parameters.len();
        (0..self.line_count)
            .map(move |line| Line { parameters: &self.parameters, values: &self.values[line * width..][..width] })
    }
}

fn bad_line(line: &[u8], what_is_wrong: &str) -> String {
    const SHOWN_BYTES: usize = 200;
    let start = String::from_utf8_lossy(&line[..line.len().min(SHOWN_BYTES)]);
    format!("printed a line {what_is_wrong}: {}", start.trim_end())
}

/// serde only borrows a `Cow` from its input where that is a field.
#[derive(serde::Deserialize)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's fields, with their values still as the program wrote them.
struct Fields<'a>(Vec<(FieldName<'a>, &'a RawValue)>);

impl Fields<'_> {
    /// The JSON text of a field. If its name is repeated, the last one counts.
    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().rfind(|(FieldName(key), _)| key == name)?;
        Some(value.get())
    }
}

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
