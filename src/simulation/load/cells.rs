//! Times and numbers, as people and spreadsheets write them.

use jiff::civil::{Date, Time, date};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A cell's meaning under each of two conventions, where it has one. Only the whole column can say which holds.
pub type Either = [Option<f64>; 2];

/// With a decimal point, and with a decimal comma.
pub fn number(text: &str) -> Either {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return [text.parse().ok(); 2];
    }
    [('.', ','), (',', '.')].map(|(point, separator)| {
        let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
        let groups: Vec<_> = whole.split([separator, ' ', '\'', '’', '\u{a0}', '\u{202f}']).collect();
        let grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let plain = if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) };
        plain.parse().ok().filter(|value: &f64| value.is_finite() && (groups.len() == 1 || grouped))
    })
}

/// `4 req/s` or `1.2K req/min`, as Grafana shows a rate: its number, and the factor to requests a second.
pub fn rate_with_unit(text: &str) -> Option<(&str, f64)> {
    const PER_SECOND: [&str; 9] = ["req/s", "reqps", "rps", "ops/s", "ops", "c/s", "cps", "evt/s", "qps"];
    const PER_MINUTE: [&str; 7] = ["req/min", "req/m", "reqpm", "rpm", "ops/min", "ops/m", "c/m"];
    let units = PER_SECOND.iter().map(|unit| (unit, 1.0)).chain(PER_MINUTE.iter().map(|unit| (unit, 1.0 / 60.0)));
    let (rest, factor) =
        units.into_iter().find_map(|(unit, factor)| Some((text.strip_suffix(unit)?.trim_end(), factor)))?;
    let prefixed = [('K', 1e3), ('k', 1e3), ('M', 1e6)]
        .into_iter()
        .find_map(|(prefix, size)| Some((rest.strip_suffix(prefix)?, size)));
    let (digits, size) = prefixed.unwrap_or((rest, 1.0));
    (number(digits.trim_end()) != [None; 2]).then_some((digits.trim_end(), factor * size))
}

/// Seconds since 1970, with the day first and with the month first. A clock time alone is on the first day.
pub fn moment(text: &str) -> Either {
    let text = text.to_ascii_lowercase();
    // An access log joins the year to the hour with a colon.
    let is_year = |word: &str| word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit());
    let is_log = text.split_once(':').and_then(|(day, _)| day.rsplit_once('/')).is_some_and(|(_, last)| is_year(last));
    let text = if is_log { text.replacen(':', " ", 1) } else { text };
    let clock_at = text.find(':').map(|colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let (day, time) = text.split_at(clock_at.unwrap_or(text.len()));
    let seconds = if time.is_empty() { (!day.is_empty()).then_some(0.0) } else { clock(time) };
    let days = if day.is_empty() { [Some(date(1970, 1, 1)); 2] } else { calendar(day).unwrap_or_default() };
    days.map(|day| Some(day?.duration_since(date(1970, 1, 1)).as_secs_f64() + seconds?))
}

/// `18:17`, `6:17:03.98 pm` or `18:17:03+01:00`, as seconds after midnight in UTC.
fn clock(text: &str) -> Option<f64> {
    let (digits, rest) =
        text.split_at(text.find(|c: char| !matches!(c, '0'..='9' | ':' | '.' | ',')).unwrap_or(text.len()));
    let mut parts = digits.splitn(3, ':');
    let (mut hour, minute): (i8, i8) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let second: f64 = parts.next().map_or(Some(0.0), |second| second.replace(',', ".").parse().ok())?;
    let mut rest = rest.trim_start();
    for (half, shift) in [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12)] {
        if let Some(after) = rest.strip_prefix(half).filter(|_| (1..=12).contains(&hour)) {
            (hour, rest) = (hour % 12 + shift, after.trim_start());
        }
    }
    Time::new(hour, minute, second as i8, 0).ok()?;
    let zone = ["utc", "gmt", "z"].iter().find_map(|name| rest.strip_prefix(name)).unwrap_or(rest);
    let offset = match zone.split_at_checked(1) {
        None => 0.0,
        Some((sign @ ("+" | "-"), size)) => {
            let size = size.replace(':', "");
            let (hours, minutes) = if size.len() > 2 { size.split_at_checked(size.len() - 2)? } else { (&*size, "0") };
            let minutes = f64::from(hours.parse::<u8>().ok()?) * 60.0 + f64::from(minutes.parse::<u8>().ok()?);
            minutes * if sign == "+" { 60.0 } else { -60.0 }
        }
        Some(_) => return None,
    };
    Some(f64::from(hour) * 3600.0 + f64::from(minute) * 60.0 + second - offset)
}

/// `2023-11-16`, `16.11.23` or `Thu, Nov 16th, 2023`.
fn calendar(text: &str) -> Option<[Option<Date>; 2]> {
    let begins = |names: &[&str], word: &str| names.iter().position(|name| word.len() >= 3 && name.starts_with(word));
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !matches!(*word, "" | "at"));
    let (mut numbers, mut named) = (Vec::new(), None);
    for word in words.filter(|word| begins(&WEEKDAYS, word).is_none()) {
        match begins(&MONTHS, word) {
            Some(month) => named = Some(month as i16 + 1),
            None => {
                let digits =
                    ["st", "nd", "rd", "th", "t"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
                numbers.push((digits.parse::<i16>().ok()?, digits.len()));
            }
        }
    }
    let on = |year: i16, month: i16, day: i16| {
        Date::new(if year < 100 { year + 2000 } else { year }, month.try_into().ok()?, day.try_into().ok()?).ok()
    };
    Some(match (named, &numbers[..]) {
        (Some(month), [(year, 4), (day, _)] | [(day, _), (year, 2 | 4)]) => [on(*year, month, *day); 2],
        (None, [(year, 4), (month, _), (day, _)]) => [on(*year, *month, *day); 2],
        (None, [(first, _), (second, _), (year, 2 | 4)]) => [on(*year, *second, *first), on(*year, *first, *second)],
        _ => return None,
    })
}
