//! Holds the EBNF to the parser: what it derives must parse, and what parses must be derived by it.

use std::collections::{BTreeMap, BTreeSet};

use rowmill_compiler::dialect::Dialect;

const EBNF: &str = include_str!("../../grammar/mill.ebnf");

enum Term {
    Word(String),
    /// A rule, or in capitals a kind of token.
    Name(String),
    All(Vec<Term>),
    One(Vec<Term>),
    Repeat(Box<Term>, usize),
}

struct Grammar(BTreeMap<String, Term>);

fn choice<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Term {
    let (mut choices, mut sequence) = (Vec::new(), Vec::new());
    loop {
        match tokens.next().unwrap() {
            "," => {}
            "|" => choices.push(Term::All(std::mem::take(&mut sequence))),
            "(" => sequence.push(choice(tokens)),
            "[" => sequence.push(Term::Repeat(Box::new(choice(tokens)), 1)),
            "{" => sequence.push(Term::Repeat(Box::new(choice(tokens)), usize::MAX)),
            ")" | "]" | "}" | ";" => return Term::One(choices.into_iter().chain([Term::All(sequence)]).collect()),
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

impl Grammar {
    fn new() -> Self {
        let text: String = EBNF.split("(*").map(|part| part.rsplit("*)").next().unwrap()).collect();
        let (mut tokens, mut rules) = (text.split_whitespace(), BTreeMap::new());
        while let (Some(name), Some("=")) = (tokens.next(), tokens.next()) {
            rules.insert(name.to_owned(), choice(&mut tokens));
        }
        Self(rules)
    }

    fn derive(&self, term: &Term, random: &mut fastrand::Rng, out: &mut Vec<String>) {
        match term {
            Term::Word(word) => out.push(word.clone()),
            Term::Name(name) => match self.0.get(name) {
                Some(rule) => self.derive(rule, random, out),
                None => out.push(
                    (*random
                        .choice(
                            samples(name)
                                .iter()
                                .filter(|sample| name != "TIME" || !out.iter().any(|used| used == **sample))
                                .collect::<Vec<_>>(),
                        )
                        .unwrap())
                    .to_owned(),
                ),
            },
            Term::All(terms) => terms.iter().for_each(|term| self.derive(term, random, out)),
            Term::One(terms) => self.derive(&terms[random.usize(..terms.len())], random, out),
            Term::Repeat(term, most) => (0..random.usize(..=2.min(*most))).for_each(|_| self.derive(term, random, out)),
        }
    }

    /// Every place at which a term can end, from any of some places.
    fn ends(&self, term: &Term, tokens: &[String], starts: BTreeSet<usize>) -> BTreeSet<usize> {
        let step = |fits: &dyn Fn(&str) -> bool| {
            starts.iter().filter(|at| tokens.get(**at).is_some_and(|token| fits(token))).map(|at| at + 1).collect()
        };
        let is_word = |token: &str| token.chars().all(|c| c.is_alphanumeric() || c == '_');
        match term {
            _ if starts.is_empty() => starts,
            Term::Word(word) => step(&|token| token == word),
            Term::Name(name) => match self.0.get(name) {
                Some(rule) => self.ends(rule, tokens, starts),
                None => step(&|token| samples(name).contains(&token) || (name.ends_with("NAME") && is_word(token))),
            },
            Term::All(terms) => terms.iter().fold(starts, |starts, term| self.ends(term, tokens, starts)),
            Term::One(terms) => terms.iter().flat_map(|term| self.ends(term, tokens, starts.clone())).collect(),
            Term::Repeat(inner, 1) => &self.ends(inner, tokens, starts.clone()) | &starts,
            Term::Repeat(inner, _) => &self.ends(term, tokens, self.ends(inner, tokens, starts.clone())) | &starts,
        }
    }
}

/// Whether a clause parses in a step that it belongs in.
fn parses_in_a_step(clause: &str) -> bool {
    let parts = ["source t", "each chunk { x }", "move to u", "read { x }", "through 'x'", "write { x }"];
    let hosts = [&[][..], &[0], &[1], &[0, 1], &[0, 2], &[0, 3, 4, 5], &[0, 4, 5], &[0, 3, 5], &[0, 3, 4]];
    hosts.iter().any(|host| {
        let others: Vec<_> = host.iter().map(|part| parts[*part]).collect();
        rowmill_compiler::parse(&format!("job j\nstep s {{\n{}\n{clause}\n}}", others.join("\n")), Dialect::Sqlite)
            .is_ok()
    })
}

fn words() -> BTreeSet<&'static str> {
    EBNF.split('"').skip(1).step_by(2).filter(|word| word.chars().all(char::is_alphabetic)).collect()
}

#[test]
fn the_parser_and_the_grammar_take_the_same_step_clauses() {
    let (grammar, random, words) = (Grammar::new(), &mut fastrand::Rng::with_seed(1), Vec::from_iter(words()));
    let clause = Term::Name("step_clause".to_owned());
    for _ in 0..3_000 {
        let mut tokens = Vec::new();
        grammar.derive(&clause, random, &mut tokens);
        assert!(parses_in_a_step(&tokens.join(" ")), "{tokens:?}");
        let at = random.usize(..tokens.len());
        let removed = tokens
            .splice(at..at + random.usize(..2), random.bool().then(|| words[random.usize(..words.len())].to_owned()))
            .count();
        let is_derived = grammar.ends(&clause, &tokens, [0].into()).contains(&tokens.len());
        assert!(is_derived || tokens.is_empty() || !parses_in_a_step(&tokens.join(" ")), "{tokens:?}, less {removed}");
    }
}

#[test]
fn what_the_grammar_derives_for_a_job_parses() {
    let (grammar, random) = (Grammar::new(), &mut fastrand::Rng::with_seed(2));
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
    let coloured: BTreeSet<_> =
        highlighting.replace("\\\\s", " ").split(|c: char| !c.is_alphabetic()).map(str::to_owned).collect();
    words().iter().for_each(|word| assert!(coloured.contains(*word), "{word}"));
    let asked = ["", "chunk 1", "hold 1", "throttle", "throttle wal 1", "on error", "on error skip", "partition by"]
        .map(|start| format!("step s {{\n{start} zzzzzzzzzzzz\n}}"));
    for job in asked.iter().map(String::as_str).chain(["zzzzzzzzzzzz", "param p: zzzzzzzzzzzz"]) {
        let help = rowmill_compiler::parse(job, Dialect::Sqlite).unwrap_err().remove(0).help.unwrap();
        assert!(help.starts_with("write one of"), "{help}");
        help.split('`').skip(1).step_by(2).for_each(|word| assert!(words().contains(word), "{word}"));
    }
}
