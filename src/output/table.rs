//! Rows of text in aligned columns.

/// The columns of one table.
pub struct Columns(Vec<Column>);

struct Column {
    width: usize,
    /// A column that holds only numbers is aligned to the right.
    is_numeric: bool,
}

impl Columns {
    /// The first row is the heading. A row may lack its last cells.
    pub fn fitted_to(rows: &[Vec<String>]) -> Self {
        let mut columns = Vec::new();
        for index in 0..rows.first().map_or(0, Vec::len) {
            let cells = rows.iter().filter_map(|row| row.get(index));
            columns.push(Column {
                width: cells.clone().map(|cell| cell.chars().count()).max().unwrap_or_default(),
                is_numeric: rows.len() > 1 && cells.skip(1).all(|cell| looks_numeric(cell)),
            });
        }
        Self(columns)
    }

    pub fn line(&self, row: &[String]) -> String {
        let cells: Vec<_> = self.0.iter().zip(row).map(|(column, cell)| column.pad(cell)).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    }
}

impl Column {
    fn pad(&self, cell: &str) -> String {
        let padding = " ".repeat(self.width.saturating_sub(cell.chars().count()));
        if self.is_numeric { padding + cell } else { format!("{cell}{padding}") }
    }
}

fn looks_numeric(cell: &str) -> bool {
    cell == "NULL" || cell.chars().all(|c| c.is_ascii_digit() || ",./-".contains(c))
}

pub fn render(indent: &str, heading: &[&str], body: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut rows = vec![heading.iter().map(|name| (*name).to_owned()).collect()];
    rows.extend(body);
    let columns = Columns::fitted_to(&rows);
    rows.iter().map(|row| format!("{indent}{}", columns.line(row))).collect()
}
