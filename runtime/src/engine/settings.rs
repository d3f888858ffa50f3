//! The settings of a session that a run keeps from its first moment to its last.

#[derive(Default)]
pub struct SessionSettings {
    /// The lines for the search path and the time zone.
    pub path_and_zone: String,
    /// A line for the role, and for each other setting that gives SQL its meaning.
    pub others: String,
    /// Whether the job may give another result under another role. If not, any role may carry it on.
    pub depends_on_role: bool,
    /// The names of all these settings.
    pub names: Vec<String>,
}

impl SessionSettings {
    /// Starts the line of `others` that names the role.
    pub const ROLE: &str = "role in force ";

    /// The lines of `others` that name the role and the application's own settings.
    pub fn of_application(others: &str) -> impl Iterator<Item = &str> {
        let is_own = |line: &str| line.split_once(" = ").is_some_and(|(name, _)| name.contains('.'));
        others.lines().filter(move |line| line.starts_with(Self::ROLE) || is_own(line))
    }

    /// `others`, as it is to be compared with the `stored` lines of the run that it continues: with that run's role,
    /// unless the role matters.
    pub fn comparable_with(&self, stored: Option<&str>) -> String {
        match (role_line(&self.others), stored.and_then(role_line)) {
            (Some(now), Some(first)) if !self.depends_on_role => self.others.replacen(now, first, 1),
            _ => self.others.clone(),
        }
    }
}

fn role_line(lines: &str) -> Option<&str> {
    lines.lines().find(|line| line.starts_with(SessionSettings::ROLE))
}
