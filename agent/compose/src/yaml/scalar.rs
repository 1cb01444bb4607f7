//! What an unquoted YAML scalar means to Compose, whose YAML library mixes versions 1.1 and 1.2.

use std::ops::RangeInclusive;

use crate::error::{Fault, Result};
use crate::tree::Value;

pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Value::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Value::Float(f64::NEG_INFINITY),
        _ => numeric(text).unwrap_or_else(|| text.into()),
    }
}

/// Reads a scalar that carries one of YAML's own tags, such as `!!int`.
pub fn resolve_as(tag: &str, text: &str) -> Result<Value> {
    let misfit =
        || Fault::new(format!("{text:?} is not a valid !!{tag}"), "correct the value, or remove the tag");
    match (tag, resolve(text)) {
        ("binary", _) => {
            let joined = text.replace(['\r', '\n'], "");
            let bytes = data_encoding::BASE64.decode(joined.as_bytes()).map_err(|_| misfit())?;
            Ok(String::from_utf8_lossy(&bytes).into_owned().into())
        }
        ("float", Value::Int(number)) => Ok(Value::Float(number as f64)),
        ("null", value @ Value::Null)
        | ("bool", value @ Value::Bool(_))
        | ("int", value @ Value::Int(_))
        | ("float", value @ Value::Float(_))
        | ("timestamp", value @ Value::Time(_)) => Ok(value),
        ("null" | "bool" | "int" | "float" | "timestamp", _) => Err(misfit()),
        _ => Ok(text.into()),
    }
}

fn numeric(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    if let Some(time) = Timestamp::parse(text) {
        return Some(Value::Time(Box::new(time)));
    }
    // After a leading point, an underscore must stand between two digits.
    if text.starts_with('.') && (text.contains("._") || text.contains("__") || text.ends_with('_')) {
        return None;
    }
    let bare = text.replace('_', "");
    integer(&bare)
        .map(Value::Int)
        .or_else(|| bare.parse().ok().filter(|n: &f64| n.is_finite()).map(Value::Float))
}

fn integer(text: &str) -> Option<i128> {
    if let Some((prefix @ ("0b" | "0o"), rest)) = text.split_at_checked(2)
        && let Some((sign @ ("+" | "-"), digits)) = rest.split_at_checked(1)
    {
        return integer(&format!("{sign}{prefix}{digits}"));
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    let number = if text.starts_with('-') { -size } else { size };
    (unsigned.len() == text.len() || i64::try_from(number).is_ok()).then_some(number)
}

/// The shortest digits that read back, in plain notation only for the powers of ten in `plain`.
pub fn format_float(number: f64, plain: RangeInclusive<i32>, exponent_digits: usize) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !plain.contains(&power) => {
            format!("{digits}e{power:+0width$}", width = exponent_digits + 1)
        }
        _ => number.to_string(),
    }
}

pub fn spell_float(number: f64) -> String {
    match number {
        f64::INFINITY => "+Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ => format_float(number, -4..=5, 2),
    }
}

#[derive(Clone, Debug)]
pub struct Timestamp {
    date: String,
    time: String,
    /// Such as `-05:00`, or none for UTC.
    zone: Option<String>,
}

impl Timestamp {
    fn parse(text: &str) -> Option<Self> {
        let (date, rest) = text.split_at(text.find(['T', 't', ' ']).unwrap_or(text.len()));
        let (year, month_and_day) = date.split_once('-').filter(|(year, _)| year.len() == 4)?;
        let (month, day) = month_and_day.split_once('-')?;
        let (year, month) = (field(year, 4, 0..=9999)?, field(month, 2, 1..=12)?);
        let days = match month {
            2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        let date = format!("{year:04}-{month:02}-{:02}", field(day, 2, 1..=days)?);
        let (time, zone) = match rest.split_at_checked(1) {
            None => ("0:0:0", "Z"),
            Some((" ", time)) => (time.trim_start_matches(' '), "Z"),
            Some((_, time)) => time.split_at(time.find(['Z', '+', '-'])?),
        };
        if zone != "Z" {
            let (hours, minutes) =
                zone.strip_prefix(['+', '-'])?.split_once(':').filter(|_| zone.len() == 6)?;
            field(hours, 2, 0..=24).and(field(minutes, 2, 0..=60))?;
        }
        let zone = (zone != "Z" && !zone.ends_with("00:00")).then(|| zone.to_owned());
        Some(Self { date, time: time_of_day(time)?, zone })
    }

    pub fn rfc3339(&self) -> String {
        format!("{}T{}{}", self.date, self.time, self.zone.as_deref().unwrap_or("Z"))
    }

    pub fn spelling(&self) -> String {
        match self.zone.as_ref().map(|zone| zone.replace(':', "")) {
            Some(zone) => format!("{} {} {zone} {zone}", self.date, self.time),
            None => format!("{} {} +0000 UTC", self.date, self.time),
        }
    }
}

fn time_of_day(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let [hour, minute, second] = whole.split(':').collect::<Vec<_>>()[..] else { return None };
    let (hour, minute, second) =
        (field(hour, 2, 0..=23)?, field(minute, 2, 0..=59)?, field(second, 2, 0..=59)?);
    if !is_digits(fraction) {
        return None;
    }
    let fraction = format!(".{fraction:.9}");
    Some(format!("{hour:02}:{minute:02}:{second:02}{}", fraction.trim_end_matches(['0', '.'])))
}

fn field(text: &str, width: usize, range: RangeInclusive<u32>) -> Option<u32> {
    text.parse().ok().filter(|number| is_digits(text) && text.len() <= width && range.contains(number))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
