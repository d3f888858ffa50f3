//! Gives each parameter of a job its value for a run.

use std::collections::BTreeMap;

use super::param_value::ParamValue;
use super::{Param, parse};
use crate::base::diagnostic::{Diagnostic, listed};

/// The value of each parameter, by its name.
pub type Values = BTreeMap<String, ParamValue>;

/// Each value comes from `overrides`, which are the names and texts of `--set`; or else from `saved`, which are those
/// of a run that is being resumed; or else from the parameter's default.
pub fn bind(params: &[Param], overrides: &[(String, String)], saved: &Values) -> Result<Values, Vec<Diagnostic>> {
    let mut errors = check_override_names(params, overrides);
    let mut values = Values::new();
    for param in params {
        match value_of(param, overrides, saved) {
            Ok(value) => {
                values.insert(param.name.value.clone(), value);
            }
            Err(error) => errors.push(error.at(param.name.span)),
        }
    }
    if errors.is_empty() { Ok(values) } else { Err(errors) }
}

fn check_override_names(params: &[Param], overrides: &[(String, String)]) -> Vec<Diagnostic> {
    let known: Vec<_> = params.iter().map(|param| &param.name.value).collect();
    let mut errors = Vec::new();
    for (index, (name, _)) in overrides.iter().enumerate() {
        if !known.contains(&name) {
            let list = if known.is_empty() { "none".to_owned() } else { listed(&known) };
            let error = Diagnostic::error(format!("--set names `{name}`, which is not a parameter of this job"));
            errors.push(error.help(format!("its parameters: {list}")).suggest(name, &known));
        } else if overrides[..index].iter().any(|(earlier, _)| earlier == name) {
            errors.push(Diagnostic::error(format!("--set gives `{name}` twice")).help("keep one of the two"));
        }
    }
    errors
}

fn value_of(param: &Param, overrides: &[(String, String)], saved: &Values) -> Result<ParamValue, Diagnostic> {
    let name = &param.name.value;
    if let Some((_, text)) = overrides.iter().find(|(overridden, _)| overridden == name) {
        let value = parse::override_value(param.ty, text);
        return value.ok_or_else(|| param.ty.mismatch(text).label(format!("set by --set {name}=…")));
    }
    match saved.get(name).or(param.default.as_ref()) {
        Some(value) => Ok(value.clone()),
        None => {
            Err(Diagnostic::error(format!("parameter `{name}` has no value")).help(format!("add --set {name}=VALUE")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Dialect;

    /// The value of the parameter `p`, or the first error.
    fn bound(declaration: &str, overrides: &[(&str, &str)], saved: &Values) -> String {
        let text = format!("job j\nparam p: {declaration}\nstep s {{\n once {{ SELECT 1 }}\n}}");
        let job = crate::parse(&text, Dialect::Sqlite).unwrap();
        let overrides: Vec<_> = overrides.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        match bind(&job.params, &overrides, saved) {
            Ok(values) => values["p"].to_string(),
            Err(errors) => errors[0].message.clone(),
        }
    }

    #[test]
    fn the_command_line_comes_before_the_saved_value_and_that_before_the_default() {
        let saved = Values::from([("p".to_owned(), ParamValue::Int(2))]);
        assert_eq!(bound("int = 1", &[("p", "3_000")], &saved), "3000");
        assert_eq!(bound("int = 1", &[], &saved), "2");
        assert_eq!(bound("int = 1", &[], &Values::new()), "1");
        assert_eq!(bound("int", &[], &Values::new()), "parameter `p` has no value");
    }

    #[test]
    fn a_value_must_fit_its_type() {
        let set = |ty: &str, text: &str| bound(ty, &[("p", text)], &Values::new());
        assert_eq!(set("[text]", "a, 'b, c'"), r#"["a", "b, c"]"#);
        assert_eq!(set("date", "20240131"), "`20240131` does not fit the type `date`");
        assert_eq!(set("[real]", "[1, inf]"), "`[1, inf]` does not fit the type `[real]`");
        assert_eq!(bound("int", &[("p", "1"), ("p", "2")], &Values::new()), "--set gives `p` twice");
    }
}
