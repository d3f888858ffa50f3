//! Mutates the examples, and takes each result as far through the compiler as it goes. Nothing may panic or hang.

use std::path::Path;

use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::program::listing;
use rowmill_compiler::{compile, parse, render};
use rowmill_runtime::sqlite::SchemaCopy;

use crate::support::{ROOT, seeds};

const PIECES: &str = "{ } {{ }} {% %} {# ' \" ` [ ] ( ) -- /* */ ; , . :: $$ E' \\ \n \0 é ’ \u{a0} 😀 0x 1e - * NOT IN CASE END WITH AS SELECT \
    VALUES UNION ON USING OVER FILTER JOIN DISTINCT GROUP BY () 99999999999999999999 step once NULL rowid {{chunk}}";

fn mutate(corpus: &[String], random: &mut fastrand::Rng) -> String {
    let mut tokens: Vec<_> =
        Dialect::Sqlite.tokens(&corpus[random.usize(..corpus.len())]).map(|token| token.text).collect();
    let others: Vec<_> =
        Dialect::Sqlite.tokens(&corpus[random.usize(..corpus.len())]).map(|token| token.text).collect();
    let pieces: Vec<_> = PIECES.split(' ').collect();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=tokens.len());
        let from = random.usize(..others.len());
        let new = match random.u8(..4) {
            0 => Vec::new(),
            1 => others[from..].iter().take(random.usize(1..12)).copied().collect(),
            2 => vec![&others[from][..others[from].floor_char_boundary(random.usize(..4))]],
            _ => vec![" ", pieces[random.usize(..pieces.len())], " "],
        };
        tokens.splice(at..tokens.len().min(at + random.usize(..4)), new);
    }
    tokens.concat()
}

#[test]
fn no_text_makes_the_compiler_panic() {
    let examples = Path::new(ROOT).join("examples");
    let mut files: Vec<_> = std::fs::read_dir(&examples)
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "mill"))
        .collect();
    files.sort();
    let uncommented =
        |text: String| text.lines().filter(|line| !line.starts_with('#')).map(|line| format!("{line}\n")).collect();
    let corpus: Vec<String> = files.iter().map(|file| uncommented(std::fs::read_to_string(file).unwrap())).collect();
    let schema = std::fs::read_to_string(examples.join("schema.sql")).unwrap();
    let mut compiled = 0;
    for seed in seeds(3_000) {
        let text = mutate(&corpus, &mut fastrand::Rng::with_seed(seed));
        let compile = |dialect: Dialect| {
            assert_eq!(dialect.tokens(&text).map(|token| token.text).collect::<String>(), text);
            let job = parse(&text, dialect).ok()?;
            let rendered = render(&job, bind(&job.params, &[], &Values::new()).ok()?, "db").ok()?;
            // With no schema to stop it first, the outliner meets SQL that makes no sense.
            let mut catalog = if seed % 2 == 0 && matches!(dialect, Dialect::Sqlite) {
                SchemaCopy::of_script(&schema, &rendered.attachments)
            } else {
                SchemaCopy::unknown()
            }
            .ok()?;
            compile(&rendered, &mut catalog, &[]).ok().map(|program| listing::listing(&program))
        };
        let result = std::panic::catch_unwind(|| [Dialect::Sqlite, Dialect::Postgres].map(compile));
        compiled += result.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")).iter().flatten().count();
    }
    println!("{compiled} mutated jobs still compiled");
    assert!(compiled > 0);
}
