//! Maintenance windows, in a gateway's local time.

use std::str::FromStr;

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;

/// Which of a gateway's windows are open now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Openings {
    pub download: bool,
    pub switch: bool,
}

/// Periods such as `02:00-04:00, Sat-Sun 22:00-06:00`. One that passes midnight belongs to the day it starts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// Each period's start, in minutes since Monday began, and its length.
    periods: Vec<(u32, u32)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a period such as 02:00-04:00 or Sat-Sun 22:00-06:00; commas separate whole periods")]
pub struct BadWindow(String);

impl Window {
    /// `weekday` counts from Monday, which is 0.
    pub fn contains(&self, weekday: u32, minute: u32) -> bool {
        self.periods.iter().any(|(start, length)| (weekday * DAY + minute + WEEK - start) % WEEK < *length)
    }
}

impl FromStr for Window {
    type Err = BadWindow;

    fn from_str(text: &str) -> Result<Self, BadWindow> {
        let parse = |part: &str| {
            periods(&part.trim().to_ascii_lowercase()).ok_or_else(|| BadWindow(part.trim().into()))
        };
        Ok(Self { periods: text.split(',').map(parse).collect::<Result<Vec<_>, _>>()?.concat() })
    }
}

fn periods(text: &str) -> Option<Vec<(u32, u32)>> {
    let (days, hours) = text.split_once(' ').unwrap_or(("mon-sun", text));
    let (first, last) = days.split_once('-').unwrap_or((days, days));
    let day = |name| DAYS.iter().position(|day| *day == name).map(|day| day as u32);
    let (first, last) = (day(first)?, day(last)?);
    let (start, end) = hours.trim().split_once('-')?;
    let (start, end) = (minute(start).filter(|start| *start < DAY)?, minute(end)?);
    let length = if end > start { end - start } else { end + DAY - start };
    let each_day = (0..=(last + 7 - first) % 7).map(|later| ((first + later) % 7 * DAY + start, length));
    (start != end).then(|| each_day.collect())
}

fn minute(text: &str) -> Option<u32> {
    let (hours, minutes) = text.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) = (u32::from(hours.parse::<u8>().ok()?), u32::from(minutes.parse::<u8>().ok()?));
    Some(hours * 60 + minutes).filter(|minute| minutes < 60 && *minute <= DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_past_midnight_belongs_to_its_first_day() {
        let window: Window = "Sat-Sun 22:00-06:00, wed 12:00-12:30".parse().unwrap();
        let open = [(5, 22 * 60), (6, 5 * 60), (0, 359), (2, 12 * 60 + 29)];
        let closed = [(5, 5 * 60), (0, 360), (0, 22 * 60), (2, 12 * 60 + 30), (3, 12 * 60)];
        assert!(open.iter().all(|(day, minute)| window.contains(*day, *minute)));
        assert!(!closed.iter().any(|(day, minute)| window.contains(*day, *minute)));
    }

    #[test]
    fn what_is_not_a_period_is_refused() {
        for text in
            ["", "2-4", "02:00", "02:00-02:00", "25:00-03:00", "02:60-03:00", "Mo 02:00-03:00", "2:0-3:0"]
        {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }
}
