//! Every link within the repository leads to a file, and to a heading in it.

use std::path::Path;

use super::page::Page;
use crate::support::ROOT;

/// The targets of a page's links and images, other than those on the web.
fn targets(page: &Page) -> Vec<String> {
    let prose = page.prose();
    let targets = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || ['-', '_'].contains(c)).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for target in targets(&page) {
            let (file, wanted_anchor) = target.split_once('#').unwrap_or((&target, ""));
            let own_path = Path::new(ROOT).join(&page.name);
            let path = if file.is_empty() { own_path } else { own_path.with_file_name(file) };
            let has_anchor =
                || Page::read(path.to_str().unwrap()).headings().iter().any(|heading| anchor(heading) == wanted_anchor);
            if !path.exists() || (!wanted_anchor.is_empty() && !has_anchor()) {
                broken.push(format!("{}: {target}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let targets = targets(&Page::read("README.md"));
    // The pages under `docs/rules/` are reached through the list of rules.
    for page in Page::all().iter().filter(|page| Path::new(&page.name).parent() == Some(Path::new("docs"))) {
        assert!(targets.contains(&page.name), "{}", page.name);
    }
}
