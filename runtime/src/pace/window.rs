//! Whether a step's `window` is open. It goes by local time, so it keeps its hours across daylight saving.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowmill_compiler::job::pacing::Window;

pub fn is_open(window: &Window, now: Timestamp) -> bool {
    let zone = window.zone.as_ref().and_then(|zone| TimeZone::get(zone).ok()).unwrap_or_else(TimeZone::system);
    let time = zone.to_datetime(now).time();
    if window.opens < window.closes {
        window.opens <= time && time < window.closes
    } else {
        window.opens <= time || time < window.closes
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::time;

    use super::*;

    fn open_at(opens: i8, closes: i8, moments: &[&str]) -> Vec<bool> {
        let window = Window {
            opens: time(opens, 0, 0, 0),
            closes: time(closes, 0, 0, 0),
            zone: Some("Europe/Paris".to_owned()),
        };
        moments.iter().map(|moment| is_open(&window, moment.parse().unwrap())).collect()
    }

    #[test]
    fn a_window_may_cross_midnight() {
        let moments = ["2025-01-10T20:59Z", "2025-01-10T21:00Z", "2025-01-11T04:59Z", "2025-01-11T05:00Z"];
        assert_eq!(open_at(22, 6, &moments), [false, true, true, false]);
    }

    #[test]
    fn a_window_follows_daylight_saving() {
        // In spring 02:00 becomes 03:00, at 01:00 UTC. In autumn 02:00 comes twice.
        assert_eq!(
            open_at(1, 4, &["2025-03-30T00:00Z", "2025-03-30T01:59Z", "2025-03-30T02:00Z"]),
            [true, true, false]
        );
        assert_eq!(
            open_at(2, 3, &["2025-10-26T00:30Z", "2025-10-26T01:30Z", "2025-10-26T02:00Z"]),
            [true, true, false]
        );
    }
}
