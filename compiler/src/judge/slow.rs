//! Warns of work that every batch would do again, where rowmill can neither bound it nor build an index for it.

use crate::analyse::repeated_scans::RepeatedScan;
use crate::base::diagnostic::Diagnostic;
use crate::catalog::TableKind;

pub(super) fn warning(scan: &RepeatedScan) -> Diagnostic {
    Diagnostic::warning(format!("every batch reads `{}` again", scan.table.sql()))
        .at(scan.span)
        .label("the step slows down as this table grows")
        .help(help(scan))
}

fn help(scan: &RepeatedScan) -> String {
    if scan.table.kind != TableKind::Ordinary {
        "search once, with `filter once { KEY IN (SELECT rowid FROM … WHERE … MATCH …) }`".to_owned()
    } else if scan.columns.is_empty() {
        "if it need not be read in each batch's own transaction, save it to a table with a key in an earlier step"
            .to_owned()
    } else if scan.fills_in_list {
        "write `IN (SELECT …)` as `EXISTS (SELECT 1 … WHERE …)`, so that each row looks up its own match".to_owned()
    } else if scan.is_indexed() {
        "compare columns of the same type and collation, so that its index can be used".to_owned()
    } else {
        let dialect = scan.table.dialect;
        let name = dialect.ident(&format!("{}_{}", scan.table.name, scan.columns.join("_")));
        let columns: Vec<_> = scan.columns.iter().map(|column| dialect.ident(column)).collect();
        format!("first run: CREATE INDEX {name} ON {}({});", scan.table.sql(), columns.join(", "))
    }
}
