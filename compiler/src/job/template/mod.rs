//! Runs the templates in SQL blocks. Whatever `{{ … }}` gives is one literal or one quoted name, never SQL.

mod assembly;
mod literal;
mod output_limit;

use minijinja::{Environment, Error, ErrorKind, OutputSpanKind, Template, UndefinedBehavior, Value};

use self::assembly::{Fragment, assemble};
pub use self::literal::BATCH;
use self::output_limit::OutputLimit;
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::limits;
use crate::base::span::{Span, Spanned};
use crate::dialect::Dialect;
use crate::job::params::Values;
use crate::job::{Job, ParamValue};
use crate::sql::Sql;
use crate::sql::lexer::{Token, TokenKind};

/// The names that a template can use beside the job's parameters.
const BUILT_IN_NAMES: [&str; 5] = ["chunk", "range", "loop", "dict", "namespace"];

/// The length of the `{{` or `{%` that opens a tag.
const TAG_OPENER_BYTES: usize = 2;

/// Fills in the parameters of one job.
pub(crate) struct Templates<'a> {
    job_text: &'a str,
    dialect: Dialect,
    values: &'a Values,
    context: Value,
}

impl<'a> Templates<'a> {
    pub fn new(job: &'a Job, values: &'a Values) -> Self {
        Self { job_text: &job.text, dialect: job.dialect, values, context: literal::context(values) }
    }

    /// The SQL that a block of the job file gives.
    pub fn render(&self, block: Span) -> Result<Sql, Vec<Diagnostic>> {
        self.refuse_carriage_return_in_comment(block)?;
        let source = self.template_source(block)?;
        let environment = environment(self.dialect);
        let failed = |error: Error| explain(&error, block);
        let template = environment.template_from_str(&source).map_err(failed)?;
        self.refuse_unknown_names(&template, block)?;
        // The output of a first pass is only counted, so that a runaway loop cannot fill the memory.
        template.render_captured_to(self.context.clone(), OutputLimit::default()).map_err(failed)?;
        let (output, parts) = template.render_with_spans(self.context.clone()).map_err(failed)?;
        let mut fragments = Vec::new();
        for part in parts {
            let origin = Span::new(part.source_range().start, part.source_range().end).shifted(block.start);
            let is_value = part.kind() != OutputSpanKind::Raw;
            // The template's own copy of the job's text has its braces masked.
            let text = if is_value { &output[part.output_range()] } else { origin.of(self.job_text) };
            fragments.push(Fragment { text, origin, is_value });
        }
        Ok(assemble(self.dialect, block, &fragments)?)
    }

    /// A path, a setting or a word of a command, with its parameters filled in as plain text.
    pub fn plain(&self, text: &Spanned<String>, db_name: &str) -> Result<String, Diagnostic> {
        let mut filled = String::new();
        let mut rest = text.value.as_str();
        while let Some((before, tag)) = rest.split_once("{{")
            && let Some((name, after)) = tag.split_once("}}")
        {
            filled.push_str(before);
            let name = name.trim();
            match self.values.get(name) {
                _ if name == "db_name" => filled.push_str(db_name),
                Some(ParamValue::Text(value) | ParamValue::Date(value)) => filled.push_str(value),
                Some(value) => filled.push_str(&value.to_string()),
                None => return Err(self.unknown_parameter(name, text.span)),
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    /// A command as words. It is split before its parameters are filled in, so that each stays inside one word.
    pub fn command(&self, command: &Spanned<String>) -> Result<Vec<String>, Diagnostic> {
        let error = |message: &str| {
            Diagnostic::error(message)
                .at(command.span)
                .help("write it as for a shell, such as \"python3 'my script.py'\"")
        };
        let words = shell_words::split(&trim_inside_tags(&command.value))
            .map_err(|_| error("a quote in this command is never closed"))?;
        if words.is_empty() {
            return Err(error("this command is empty"));
        }
        // `db_name` has no meaning in a command, so it is left as it stands.
        words.into_iter().map(|value| self.plain(&Spanned { value, span: command.span }, "{{db_name}}")).collect()
    }

    /// A carriage return ends a `--` comment on PostgreSQL. On SQLite it does not, though an editor shows what follows
    /// on a line of its own.
    fn refuse_carriage_return_in_comment(&self, block: Span) -> Result<(), Diagnostic> {
        let mut comments = self.dialect.tokens(block.of(self.job_text)).filter(|token| token.text.starts_with("--"));
        let offset = comments.find_map(|comment| Some(comment.span.start + comment.text.trim_end().find('\r')?));
        let Some(at) = offset else { return Ok(()) };
        Err(Diagnostic::error("this carriage return does not end the comment for SQLite")
            .at(Span::new(at, at + 1).shifted(block.start))
            .help("replace it with a line break, or with a space if the comment goes on"))
    }

    /// A block's text with the braces in its strings, names and comments masked, so that the template engine does not
    /// see them. Every byte keeps its offset.
    fn template_source(&self, block: Span) -> Result<String, Vec<Diagnostic>> {
        let mut source = String::new();
        let mut errors = Vec::new();
        for token in self.dialect.tokens(block.of(self.job_text)) {
            let span = token.span.shifted(block.start);
            if token.kind == TokenKind::Tag && token.text.len() > limits::TAG_BYTES && !token.text.starts_with("{#") {
                let error = Diagnostic::error(format!("this template tag is longer than {} bytes", limits::TAG_BYTES));
                let opener = Span::new(span.start, span.start + TAG_OPENER_BYTES);
                return Err(error.at(opener).help("put a long list into a `param`").into());
            }
            let is_quoted = matches!(token.kind, TokenKind::String | TokenKind::Quoted);
            if is_quoted || token.kind == TokenKind::Comment {
                source.push_str(&token.text.replace('{', "\u{1}"));
            } else {
                source.push_str(token.text);
            }
            if is_quoted
                && errors.len() < limits::ERRORS
                && let Some(error) = self.parameter_in_quotes(token)
            {
                errors.push(error.at(span));
            }
        }
        if errors.is_empty() { Ok(source) } else { Err(errors) }
    }

    /// The error for `'{{ name }}'`, which would stay as it is though the author meant the parameter.
    fn parameter_in_quotes(&self, token: Token) -> Option<Diagnostic> {
        let tags = token.text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
        let mut names = tags.filter_map(|tag| tag.split('|').next()).map(str::trim);
        let name = names.find(|name| self.values.contains_key(*name))?;
        let help = match token.kind {
            TokenKind::String => {
                format!("drop the quotes: `{{{{ {name} }}}}` brings its own; join it to other text with ||")
            }
            _ => format!("drop the quotes, and write `{{{{ {name} | ident }}}}` for a name"),
        };
        Some(Diagnostic::error(format!("parameter `{name}` is inside quotes")).help(help))
    }

    fn refuse_unknown_names(&self, template: &Template, block: Span) -> Result<(), Vec<Diagnostic>> {
        let mut errors = Vec::new();
        for name in template.undeclared_variables(false) {
            if !self.values.contains_key(&name) && !BUILT_IN_NAMES.contains(&name.as_str()) {
                errors.push(self.unknown_parameter(&name, self.first_use(&name, block).unwrap_or(block)));
            }
        }
        errors.sort_by_key(|error| error.span);
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// The first use of a name in a block's tags.
    fn first_use(&self, name: &str, block: Span) -> Option<Span> {
        let tags =
            self.dialect.significant(self.job_text, block).into_iter().filter(|token| token.kind == TokenKind::Tag);
        let insides = tags.map(|tag| Span::new(tag.span.start + TAG_OPENER_BYTES, tag.span.end));
        let mut words = insides.flat_map(|inside| self.dialect.significant(self.job_text, inside));
        Some(words.find(|word| word.text == name)?.span)
    }

    fn unknown_parameter(&self, name: &str, span: Span) -> Diagnostic {
        let known = self.values.keys().map(String::as_str);
        let mut help = format!("declare it at the top of the job: `param {name}: TYPE`");
        if !self.values.is_empty() {
            help += &format!("; the job has {}", listed(known.clone()));
        }
        Diagnostic::error(format!("unknown parameter `{name}`"))
            .at(span)
            .help(help)
            .suggest(name, known.chain(["chunk"]))
    }
}

fn environment(dialect: Dialect) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(limits::TEMPLATE_FUEL));
    environment.add_filter("ident", literal::ident_filter);
    environment.set_formatter(move |output, _, value| Ok(output.write_str(&literal::literal(dialect, value)?)?));
    environment
}

/// Writes each `{{ name }}` as `{{name}}`, so that a split at spaces leaves it whole.
fn trim_inside_tags(text: &str) -> String {
    let mut parts = text.split("{{");
    let mut trimmed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        trimmed += "{{";
        match part.split_once("}}") {
            Some((name, rest)) => trimmed += &[name.trim(), "}}", rest].concat(),
            None => trimmed += part,
        }
    }
    trimmed
}

/// The diagnostic for an error of the template engine in a block.
fn explain(error: &Error, block: Span) -> Diagnostic {
    let span = error.range().map_or(block, |range| Span::new(range.start, range.end).shifted(block.start));
    let diagnostic = match error.kind() {
        ErrorKind::OutOfFuel | ErrorKind::WriteFailure => {
            Diagnostic::error("this template runs too long or writes too much").help(format!(
                "a block may take {} template steps and give {} MB of SQL",
                limits::TEMPLATE_FUEL,
                limits::BLOCK_BYTES >> 20
            ))
        }
        kind => Diagnostic::error(format!("in this template: {}", error.detail().unwrap_or(&kind.to_string()))),
    };
    diagnostic.at(if block.contains(span) { span } else { block })
}
