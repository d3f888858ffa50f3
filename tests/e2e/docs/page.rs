//! A page of the manual, with its sections and its blocks of code.

use std::path::Path;

use crate::support::ROOT;

const FENCE: &str = "```";

pub struct Page {
    /// Its path from the root of the repository.
    pub name: String,
    pub text: String,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

pub fn blocks(text: &str) -> Vec<Block> {
    let fenced = text.split(FENCE).skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| Block { language: language.to_owned(), text: text.to_owned() }).collect()
}

impl Page {
    pub fn read(name: &str) -> Self {
        Self { name: name.to_owned(), text: std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap() }
    }

    pub fn all() -> Vec<Self> {
        let mut pages = vec![Self::read("README.md"), Self::read("CHANGELOG.md")];
        for folder in ["docs", "docs/rules"] {
            for file in std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap() {
                let name = format!("{folder}/{}", file.unwrap().file_name().display());
                if name.ends_with(".md") {
                    pages.push(Self::read(&name));
                }
            }
        }
        pages
    }

    pub fn blocks_in(&self, language: &str) -> Vec<String> {
        blocks(&self.text).into_iter().filter(|block| block.language == language).map(|block| block.text).collect()
    }

    /// The text outside the blocks of code.
    pub fn prose(&self) -> String {
        self.text.split(FENCE).step_by(2).collect()
    }

    /// Each heading, with its `#` signs.
    pub fn headings(&self) -> Vec<String> {
        self.prose().lines().filter(|line| line.starts_with('#')).map(str::to_owned).collect()
    }

    /// The text between a heading and the next one.
    pub fn section(&self, heading: &str) -> String {
        let (_, rest) = self.text.split_once(&format!("\n{heading}\n")).unwrap_or_else(|| panic!("no {heading}"));
        rest.split("\n##").next().unwrap().to_owned()
    }
}
