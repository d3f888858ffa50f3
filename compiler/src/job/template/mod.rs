//! Runs the templates in SQL blocks. Whatever `{{ … }}` gives is one literal or one quoted name, never SQL.

mod assembly;

use std::io;

use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, OutputSpanKind, UndefinedBehavior, Value};

use self::assembly::{Piece, assemble};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::limits;
use crate::base::quote::quoted_ident;
use crate::base::span::{Span, Spanned};
use crate::dialect::Dialect;
use crate::job::Job;
use crate::job::params::{ParamValue, Values};
use crate::sql::Sql;
use crate::sql::lexer::{Kind, Token};

/// The temporary table that `{{ chunk }}` stands for.
pub const BATCH: &str = "rowmill_batch";

/// A name that is ready for SQL.
#[derive(Debug)]
struct Name(String);

impl Object for Name {
    fn repr(self: &std::sync::Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(crate) struct Templates<'a> {
    job: &'a str,
    dialect: Dialect,
    values: &'a Values,
    context: Value,
}

impl<'a> Templates<'a> {
    pub fn new(job: &'a Job, values: &'a Values) -> Self {
        let params = values.iter().map(|(name, value)| (name.clone(), to_template(value)));
        let chunk = ("chunk".to_owned(), Value::from_object(Name(BATCH.to_owned())));
        Self { job: &job.text, dialect: job.dialect, values, context: Value::from_pairs(params.chain([chunk])) }
    }

    pub fn render(&self, block: Span) -> Result<Sql, Vec<Diagnostic>> {
        self.refuse_lone_return(block)?;
        let written = block.of(self.job);
        let source = self.masked(written, block)?;
        let environment = environment(self.dialect);
        let failed = |error: Error| self.explain(&error, block);
        let template = environment.template_from_str(&source).map_err(failed)?;
        let mut unknown: Vec<_> = template.undeclared_variables(false).into_iter().collect();
        unknown.retain(|name| {
            !self.values.contains_key(name) && !["chunk", "range", "loop", "dict", "namespace"].contains(&name.as_str())
        });
        if !unknown.is_empty() {
            let mut errors: Vec<_> = unknown.iter().map(|name| self.unknown(name, self.find(name, block))).collect();
            errors.sort_by_key(|error| error.span);
            return Err(errors);
        }
        // A first pass into nowhere, so that a runaway loop cannot fill the memory.
        template.render_captured_to(self.context.clone(), Meter(0)).map_err(failed)?;
        let (output, parts) = template.render_with_spans(self.context.clone()).map_err(failed)?;
        let mut pieces = Vec::new();
        for part in parts {
            let origin = Span::new(block.start + part.source_range().start, block.start + part.source_range().end);
            let is_value = part.kind() != OutputSpanKind::Raw;
            // The template's own copy of the job's text has its braces masked.
            let text = if is_value { &output[part.output_range()] } else { &written[part.source_range()] };
            pieces.push(Piece { text, origin, is_value });
        }
        Ok(assemble(self.dialect, block, &pieces)?)
    }

    /// A path or a word of a command, with its parameters filled in as plain text.
    pub fn plain(&self, path: &Spanned<String>, db_name: &str) -> Result<String, Diagnostic> {
        let mut filled = String::new();
        let mut rest = path.value.as_str();
        while let Some((before, (name, after))) =
            rest.split_once("{{").and_then(|(before, tag)| Some((before, tag.split_once("}}")?)))
        {
            filled.push_str(before);
            match (name.trim(), self.values.get(name.trim())) {
                ("db_name", _) => filled.push_str(db_name),
                (_, Some(ParamValue::Text(text) | ParamValue::Date(text))) => filled.push_str(text),
                (_, Some(value)) => filled.push_str(&value.to_string()),
                (name, None) => return Err(self.unknown(name, path.span)),
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    /// A command as words. It is split before its parameters are filled in, so that each stays inside one word.
    pub fn command(&self, command: &Spanned<String>) -> Result<Vec<String>, Diagnostic> {
        let mut pieces = command.value.split("{{");
        let first = pieces.next().unwrap_or_default().to_owned();
        let tight = pieces.fold(first, |text, piece| match piece.split_once("}}") {
            Some((name, rest)) => format!("{text}{{{{{}}}}}{rest}", name.trim()),
            None => format!("{text}{{{{{piece}"),
        });
        let error = |message: &str| {
            Diagnostic::error(message)
                .at(command.span)
                .help("write it as for a shell, such as \"python3 'my script.py'\"")
        };
        let words = shell_words::split(&tight).map_err(|_| error("a quote in this command is never closed"))?;
        if words.is_empty() {
            return Err(error("this command is empty"));
        }
        words.into_iter().map(|value| self.plain(&Spanned { value, span: command.span }, "{{db_name}}")).collect()
    }

    /// A carriage return ends a `--` comment on PostgreSQL. On SQLite it does not, though an editor shows what follows on
    /// a line of its own.
    fn refuse_lone_return(&self, block: Span) -> Result<(), Diagnostic> {
        let mut comments = self.dialect.tokens(block.of(self.job)).filter(|token| token.text.starts_with("--"));
        let lone_return = comments.find_map(|comment| Some(comment.span.start + comment.text.trim_end().find('\r')?));
        let Some(at) = lone_return else { return Ok(()) };
        Err(Diagnostic::error("this carriage return does not end the comment for SQLite")
            .at(Span::new(block.start + at, block.start + at + 1))
            .help("replace it with a line break, or with a space if the comment goes on"))
    }

    /// A block's text with the braces in its strings, names and comments hidden from the template engine.
    fn masked(&self, text: &str, block: Span) -> Result<String, Vec<Diagnostic>> {
        let mut source = String::new();
        let mut errors = Vec::new();
        for token in self.dialect.tokens(text) {
            if token.kind == Kind::Tag && token.text.len() > limits::TAG_BYTES && !token.text.starts_with("{#") {
                let error = Diagnostic::error(format!("this template tag is longer than {} bytes", limits::TAG_BYTES));
                return Err(error
                    .at(Span::new(block.start + token.span.start, block.start + token.span.start + 2))
                    .help("put a long list into a `param`")
                    .into());
            }
            if !matches!(token.kind, Kind::String | Kind::Quoted | Kind::Comment) {
                source.push_str(token.text);
                continue;
            }
            source.push_str(&token.text.replace('{', "\u{1}"));
            let mut tags = token.text.split("{{").skip(1).filter_map(|tag| tag.split_once("}}"));
            let name = tags.find_map(|(tag, _)| {
                tag.split('|').next().map(str::trim).filter(|name| self.values.contains_key(*name))
            });
            if let Some(name) = name.filter(|_| token.kind != Kind::Comment && errors.len() < limits::ERRORS) {
                let help = match token.kind {
                    Kind::String => {
                        format!("drop the quotes: `{{{{ {name} }}}}` brings its own; join it to other text with ||")
                    }
                    _ => format!("drop the quotes, and write `{{{{ {name} | ident }}}}` for a name"),
                };
                let span = Span::new(block.start + token.span.start, block.start + token.span.end);
                errors.push(Diagnostic::error(format!("parameter `{name}` is inside quotes")).at(span).help(help));
            }
        }
        if errors.is_empty() { Ok(source) } else { Err(errors) }
    }

    /// The first use of a name in a block's tags.
    fn find(&self, name: &str, block: Span) -> Span {
        let in_tag = |tag: Token| {
            let inside = Span::new(tag.span.start + 2, tag.span.end);
            self.dialect.significant(self.job, inside).into_iter().find(|word| word.text == name).map(|word| word.span)
        };
        self.dialect
            .significant(self.job, block)
            .into_iter()
            .filter(|token| token.kind == Kind::Tag)
            .find_map(in_tag)
            .unwrap_or(block)
    }

    fn unknown(&self, name: &str, span: Span) -> Diagnostic {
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

    fn explain(&self, error: &Error, block: Span) -> Diagnostic {
        let span = error.range().map_or(block, |range| Span::new(block.start + range.start, block.start + range.end));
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
}

fn environment(dialect: Dialect) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(limits::TEMPLATE_FUEL));
    environment.add_filter("ident", |value: Value| match value.as_str() {
        Some(name) if !name.contains('\0') => Ok(Value::from_object(Name(quoted_ident(name)))),
        _ => Err(Error::new(ErrorKind::InvalidOperation, "`ident` takes one text")),
    });
    environment.set_formatter(move |output, _, value| Ok(output.write_str(&literal(dialect, value)?)?));
    environment
}

fn to_template(value: &ParamValue) -> Value {
    match value {
        ParamValue::Int(int) => Value::from(*int),
        ParamValue::Real(real) => Value::from(*real),
        ParamValue::Text(text) => Value::from(text),
        // Nothing is escaped here, so the mark is free to tell a date from other text.
        ParamValue::Date(date) => Value::from_safe_string(date.clone()),
        ParamValue::Bool(flag) => Value::from(*flag),
        ParamValue::List(items) => items.iter().map(to_template).collect(),
    }
}

fn literal(dialect: Dialect, value: &Value) -> Result<String, Error> {
    let unfit = || Error::new(ErrorKind::InvalidOperation, format!("this {} has no SQL literal", value.kind()));
    // After a minus, a bare negative number would start a comment.
    let signed = |number: String| if number.starts_with('-') { format!("({number})") } else { number };
    if let Some(Name(name)) = value.downcast_object_ref() {
        return Ok(name.clone());
    }
    Ok(match value.kind() {
        ValueKind::None => "NULL".to_owned(),
        ValueKind::Bool if dialect.is_postgres() => value.is_true().to_string(),
        // `TRUE` would name a column called `true`, if there were one.
        ValueKind::Bool => u8::from(value.is_true()).to_string(),
        ValueKind::Number if value.is_integer() => signed(value.as_i64().ok_or_else(unfit)?.to_string()),
        ValueKind::Number => signed(format!(
            "{:?}",
            f64::try_from(value.clone()).ok().filter(|real| real.is_finite()).ok_or_else(unfit)?
        )),
        ValueKind::String if dialect.is_postgres() && value.is_safe() => {
            format!("DATE {}", dialect.string(value.as_str().ok_or_else(unfit)?))
        }
        ValueKind::String => dialect.string(value.as_str().filter(|text| !text.contains('\0')).ok_or_else(unfit)?),
        ValueKind::Seq | ValueKind::Iterable => {
            let mut meter = Meter(0);
            let mut items = Vec::new();
            for item in value.try_iter()? {
                let item = literal(dialect, &item)?;
                meter.count(item.len()).map_err(|_| Error::from(ErrorKind::WriteFailure))?;
                items.push(item);
            }
            if items.is_empty() && dialect.is_postgres() {
                return Err(Error::new(
                    ErrorKind::InvalidOperation,
                    "this list is empty, which PostgreSQL has no way to write; guard it with {% if … %}",
                ));
            }
            format!("({})", items.join(", "))
        }
        _ => return Err(unfit()),
    })
}

/// Counts output, and fails past the limit.
struct Meter(usize);

impl Meter {
    fn count(&mut self, bytes: usize) -> io::Result<usize> {
        self.0 += bytes;
        if self.0 > limits::BLOCK_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }
}

impl io::Write for Meter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
