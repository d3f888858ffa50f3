//! Lays out the comments and statements of a listing.

use crate::base::quote::comment;

const WIDTH: usize = 100;

pub(super) struct Page {
    text: String,
}

impl Page {
    pub fn starting_with(text: String) -> Self {
        Self { text }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// One line of comment, however long.
    pub fn line(&mut self, text: &str) {
        self.text += &comment(text);
        self.text.push('\n');
    }

    /// A paragraph of comment.
    pub fn paragraph(&mut self, text: &str) {
        self.text.push('\n');
        self.wrapped("", text.split(' '));
    }

    /// A name, and its items with commas between them. With no items it is left out.
    pub fn field(&mut self, name: &str, mut items: Vec<String>) {
        let Some((_, all_but_last)) = items.split_last_mut() else { return };
        for item in all_but_last {
            item.push(',');
        }
        self.wrapped(&format!("  {name:<8}"), items.iter().map(String::as_str));
    }

    fn wrapped<'a>(&mut self, margin: &str, words: impl Iterator<Item = &'a str>) {
        let mut line = margin.to_owned();
        for word in words {
            if line.len() > margin.len() && line.chars().count() + word.chars().count() > WIDTH {
                self.line(line.trim_end());
                line = " ".repeat(margin.len());
            }
            line += word;
            line.push(' ');
        }
        self.line(line.trim_end());
    }

    pub fn sql<S: AsRef<str>>(&mut self, statements: impl IntoIterator<Item = S>) {
        let statements: Vec<_> = statements.into_iter().map(|statement| format!("{};\n", statement.as_ref())).collect();
        self.text += &statements.join("\n");
    }
}
