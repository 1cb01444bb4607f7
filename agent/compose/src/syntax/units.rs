//! Sizes, durations and booleans written as text.

use crate::error::{Fault, Result};

const SECOND: u64 = 1_000_000_000;

pub fn flag(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "y" | "yes" | "on" => Ok(true),
        "false" | "n" | "no" | "off" => Ok(false),
        _ => Err(Fault::new(format!("{text:?} is not a boolean"), "write true or false")),
    }
}

/// Every unit is a power of 1024, however it is spelled.
pub fn bytes(text: &str) -> Result<i64> {
    // Unlimited. Compose prints it so, though it reads it only as a number.
    if text == "-1" {
        return Ok(-1);
    }
    let parse = || {
        let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || ". ".contains(c))? + 1);
        let number: f64 = number.strip_suffix(' ').unwrap_or(number).parse().ok()?;
        let power = match unit.to_lowercase().split_at_checked(1) {
            _ if unit.is_empty() => 0,
            Some(("b", "")) => 0,
            Some((prefix, "" | "b" | "ib")) => "kmgtp".find(prefix)? + 1,
            _ => return None,
        };
        let size = number * (1u64 << (10 * power)) as f64;
        (0.0..i64::MAX as f64).contains(&size).then_some(size as i64)
    };
    parse().ok_or_else(|| Fault::new(format!("{text:?} is not a size"), "write a size such as 512m or 1.5g"))
}

/// The duration as Compose prints it: `90s` is `1m30s`.
pub fn duration(text: &str) -> Result<String> {
    let invalid =
        || Fault::new(format!("{text:?} is not a duration"), "write it with units, such as 30s or 1m30s");
    let total = nanoseconds(text.strip_prefix(['+', '-']).unwrap_or(text)).ok_or_else(invalid)?;
    let sign = if text.starts_with('-') && total > 0 { "-" } else { "" };
    let decimal = |amount: u64, digits: u32| {
        let unit = 10u64.pow(digits);
        let fraction = format!(".{:0width$}", amount % unit, width = digits as usize);
        format!("{}{}", amount / unit, fraction.trim_end_matches(['0', '.']))
    };
    let (minutes, seconds) = (total / (60 * SECOND), decimal(total % (60 * SECOND), 9));
    Ok(match total {
        1..1_000 => format!("{sign}{total}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", decimal(total, 3)),
        1_000_000..SECOND => format!("{sign}{}ms", decimal(total, 6)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    })
}

fn nanoseconds(mut rest: &str) -> Option<u64> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u64;
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3_600 * SECOND,
            "d" => 86_400 * SECOND,
            "w" => 604_800 * SECOND,
            _ => return None,
        };
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = |text: &str| format!("0{text}").parse::<u64>().ok();
        let fraction = fraction.get(..18).unwrap_or(fraction);
        let part = digits(fraction)? as f64 * (unit as f64 / 10u64.pow(fraction.len() as u32) as f64);
        total = digits(whole)?.checked_mul(unit)?.checked_add(part as u64)?.checked_add(total)?;
        if tail.is_empty() {
            return i64::try_from(total).is_ok().then_some(total);
        }
        rest = tail;
    }
}
