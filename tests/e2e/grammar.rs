//! Checks the EBNF against the parser: what it derives must parse, and what parses must be derived by it.

use std::collections::{BTreeMap, BTreeSet};

use rowmill_compiler::dialect::Dialect;

use crate::support::pick;

const EBNF: &str = include_str!("../../grammar/mill.ebnf");

enum Term {
    Word(String),
    /// A rule, or in capitals a kind of token.
    Name(String),
    Sequence(Vec<Term>),
    Choice(Vec<Term>),
    Optional(Box<Term>),
    Repeated(Box<Term>),
}

struct Grammar(BTreeMap<String, Term>);

fn parse_choice<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Term {
    let mut choices = Vec::new();
    let mut sequence = Vec::new();
    loop {
        match tokens.next().unwrap() {
            "," => {}
            "|" => choices.push(Term::Sequence(std::mem::take(&mut sequence))),
            "(" => sequence.push(parse_choice(tokens)),
            "[" => sequence.push(Term::Optional(Box::new(parse_choice(tokens)))),
            "{" => sequence.push(Term::Repeated(Box::new(parse_choice(tokens)))),
            ")" | "]" | "}" | ";" => {
                choices.push(Term::Sequence(sequence));
                return Term::Choice(choices);
            }
            word if word.starts_with('"') => sequence.push(Term::Word(word.trim_matches('"').to_owned())),
            name => sequence.push(Term::Name(name.to_owned())),
        }
    }
}

fn samples(kind: &str) -> &'static [&'static str] {
    match kind {
        "NAME" => &["earlier"],
        "SQL_NAME" => &["t", "[a b]"],
        "RULE" => &["swap"],
        "STRING" | "ZONE" => &["'UTC'"],
        "COUNT" => &["2", "1_0"],
        "DECIMAL" => &["1.5"],
        "TIME" => &["01:30", "22:00", "23:15", "04:45"],
        "SQL" => &["{ SELECT '}' }"],
        "NEWLINE" => &["\n"],
        _ => &["VALUE"],
    }
}

/// No time is used twice, since a window may not end when it starts.
fn random_sample(kind: &str, used: &[String], random: &mut fastrand::Rng) -> &'static str {
    let mut samples = samples(kind).to_vec();
    if kind == "TIME" {
        samples.retain(|sample| !used.iter().any(|token| token == sample));
    }
    pick(random, &samples)
}

impl Grammar {
    fn new() -> Self {
        let text: String = EBNF.split("(*").map(|part| part.rsplit("*)").next().unwrap()).collect();
        let mut tokens = text.split_whitespace();
        let mut rules = BTreeMap::new();
        while let (Some(name), Some("=")) = (tokens.next(), tokens.next()) {
            rules.insert(name.to_owned(), parse_choice(&mut tokens));
        }
        Self(rules)
    }

    fn derive(&self, term: &Term, random: &mut fastrand::Rng, out: &mut Vec<String>) {
        match term {
            Term::Word(word) => out.push(word.clone()),
            Term::Name(name) => match self.0.get(name) {
                Some(rule) => self.derive(rule, random, out),
                None => out.push(random_sample(name, out, random).to_owned()),
            },
            Term::Sequence(terms) => {
                for term in terms {
                    self.derive(term, random, out);
                }
            }
            Term::Choice(terms) => self.derive(&terms[random.usize(..terms.len())], random, out),
            Term::Optional(term) => {
                if random.bool() {
                    self.derive(term, random, out);
                }
            }
            Term::Repeated(term) => {
                for _ in 0..random.usize(..=2) {
                    self.derive(term, random, out);
                }
            }
        }
    }

    /// Every place at which a term can end, from any of some places.
    fn ends(&self, term: &Term, tokens: &[String], starts: BTreeSet<usize>) -> BTreeSet<usize> {
        if starts.is_empty() {
            return starts;
        }
        let advance = |fits: &dyn Fn(&str) -> bool| {
            starts.iter().filter(|at| tokens.get(**at).is_some_and(|token| fits(token))).map(|at| at + 1).collect()
        };
        let is_word = |token: &str| token.chars().all(|c| c.is_alphanumeric() || c == '_');
        match term {
            Term::Word(word) => advance(&|token| token == word),
            Term::Name(name) => match self.0.get(name) {
                Some(rule) => self.ends(rule, tokens, starts),
                // A bare value runs to the next comma.
                None if name == "VALUE" => {
                    let longest =
                        |start: usize| start + tokens[start..].iter().take_while(|token| *token != ",").count();
                    starts.iter().flat_map(|start| start + 1..=longest(*start)).collect()
                }
                None => advance(&|token| samples(name).contains(&token) || (name.ends_with("NAME") && is_word(token))),
            },
            Term::Sequence(terms) => terms.iter().fold(starts, |starts, term| self.ends(term, tokens, starts)),
            Term::Choice(terms) => terms.iter().flat_map(|term| self.ends(term, tokens, starts.clone())).collect(),
            Term::Optional(inner) => &self.ends(inner, tokens, starts.clone()) | &starts,
            Term::Repeated(inner) => &self.ends(term, tokens, self.ends(inner, tokens, starts.clone())) | &starts,
        }
    }
}

/// Whether a clause parses in a step that it belongs in.
fn parses_in_a_step(clause: &str) -> bool {
    const SOURCE: &str = "source t";
    const EACH: &str = "each chunk { x }";
    const READ: &str = "read { x }";
    const THROUGH: &str = "through 'x'";
    const WRITE: &str = "write { x }";
    let contexts: [&[&str]; 10] = [
        &[],
        &[SOURCE],
        &[EACH],
        &["rebuild t"],
        &[SOURCE, EACH],
        &[SOURCE, "move to u"],
        &[SOURCE, READ, THROUGH, WRITE],
        &[SOURCE, THROUGH, WRITE],
        &[SOURCE, READ, WRITE],
        &[SOURCE, READ, THROUGH],
    ];
    contexts.iter().any(|others| {
        rowmill_compiler::parse(&format!("job j\nstep s {{\n{}\n{clause}\n}}", others.join("\n")), Dialect::Sqlite)
            .is_ok()
    })
}

fn keywords() -> BTreeSet<&'static str> {
    EBNF.split('"').skip(1).step_by(2).filter(|word| word.chars().all(char::is_alphabetic)).collect()
}

#[test]
fn the_parser_and_the_grammar_take_the_same_step_clauses() {
    let grammar = Grammar::new();
    let random = &mut fastrand::Rng::with_seed(1);
    let keywords = Vec::from_iter(keywords());
    let clause = Term::Name("step_clause".to_owned());
    for _ in 0..3_000 {
        let mut tokens = Vec::new();
        grammar.derive(&clause, random, &mut tokens);
        assert!(parses_in_a_step(&tokens.join(" ")), "{tokens:?}");
        // A token is removed, added or replaced. What still parses must still be in the grammar.
        let at = random.usize(..tokens.len());
        if random.bool() {
            tokens.remove(at);
        }
        if random.bool() {
            tokens.insert(at, pick(random, &keywords).to_owned());
        }
        let is_derived = grammar.ends(&clause, &tokens, [0].into()).contains(&tokens.len());
        assert!(is_derived || tokens.is_empty() || !parses_in_a_step(&tokens.join(" ")), "{tokens:?}");
    }
}

#[test]
fn what_the_grammar_derives_for_a_job_parses() {
    let grammar = Grammar::new();
    let random = &mut fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let mut tokens = Vec::new();
        grammar.derive(&Term::Name("job_clause".to_owned()), random, &mut tokens);
        let value = [("bool", "true"), ("date", "2024-02-29")]
            .iter()
            .find(|(ty, _)| tokens.iter().any(|token| token == ty))
            .map_or("1", |(_, value)| value);
        let job = format!(
            "{}\n{}\nstep s {{ once {{ x }} }}",
            if tokens[0] == "job" { "" } else { "job j" },
            tokens.join(" ").replace("VALUE", value)
        );
        assert!(tokens[0] == "step" || rowmill_compiler::parse(&job, Dialect::Sqlite).is_ok(), "{job}");
    }
}

#[test]
fn both_grammars_have_every_word_that_the_parser_offers() {
    let highlighting = include_str!("../../grammar/mill.tmLanguage.json");
    assert_eq!(serde_json::from_str::<serde_json::Value>(highlighting).unwrap()["scopeName"], "source.mill");
    let highlighted: BTreeSet<_> =
        highlighting.replace("\\\\s", " ").split(|c: char| !c.is_alphabetic()).map(str::to_owned).collect();
    for word in keywords() {
        assert!(highlighted.contains(word), "{word}");
    }
    let asked = ["", "chunk 1", "hold 1", "throttle", "throttle wal 1", "on error", "on error skip", "partition by"]
        .map(|start| format!("step s {{\n{start} zzzzzzzzzzzz\n}}"));
    for job in asked.iter().map(String::as_str).chain(["zzzzzzzzzzzz", "param p: zzzzzzzzzzzz"]) {
        let help = rowmill_compiler::parse(job, Dialect::Sqlite).unwrap_err().remove(0).help.unwrap();
        assert!(help.starts_with("write one of"), "{help}");
        for word in help.split('`').skip(1).step_by(2) {
            assert!(keywords().contains(word), "{word}");
        }
    }
}
