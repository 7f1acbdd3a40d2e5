//! Prints a time in UTC by a `strftime` pattern, with Envoy's additions for parts of a second.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use time::UtcDateTime;

pub(super) fn timestamp(pattern: &str, since_epoch: Duration) -> String {
    let time = UtcDateTime::from_unix_timestamp_nanos(since_epoch.as_nanos().cast_signed());
    let mut text = String::with_capacity(32);
    // Writing to a string cannot fail.
    let _ = print(&mut text, pattern, time.unwrap_or(UtcDateTime::UNIX_EPOCH));
    text
}

fn print(out: &mut String, pattern: &str, time: UtcDateTime) -> fmt::Result {
    let mut letters = pattern.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter != '%' {
            out.push(letter);
            continue;
        }
        let extended = letters.next_if_eq(&'E').is_some();
        let precision = letters.next_if(|letter| matches!(letter, '1'..='9' | '*'));
        // Envoy's clock counts microseconds, and `*` asks for all that there is.
        let digits = precision.map(|digit| digit.to_digit(10).unwrap_or(6));
        let fraction = |out: &mut String, digits: u32| {
            write!(out, "{:01$}", time.nanosecond() / 10_u32.pow(9 - digits), digits as usize)
        };
        match (letters.next().unwrap_or('%'), digits) {
            ('f', digits) => fraction(out, digits.unwrap_or(9)),
            ('S', Some(digits)) => write!(out, "{:02}.", time.second()).and(fraction(out, digits)),
            ('z', _) if extended => out.write_str("+00:00"),
            (specifier, _) => print_field(out, specifier, time),
        }?;
    }
    Ok(())
}

fn print_field(out: &mut String, specifier: char, time: UtcDateTime) -> fmt::Result {
    match specifier {
        'Y' => write!(out, "{}", time.year()),
        'y' => write!(out, "{:02}", time.year() % 100),
        'm' => write!(out, "{:02}", u8::from(time.month())),
        'B' => write!(out, "{}", time.month()),
        'b' | 'h' => write!(out, "{:.3}", time.month().to_string()),
        'd' => write!(out, "{:02}", time.day()),
        'e' => write!(out, "{:2}", time.day()),
        'j' => write!(out, "{:03}", time.ordinal()),
        'A' => write!(out, "{}", time.weekday()),
        'a' => write!(out, "{:.3}", time.weekday().to_string()),
        'H' => write!(out, "{:02}", time.hour()),
        'I' => write!(out, "{:02}", (time.hour() + 11) % 12 + 1),
        'p' => out.write_str(if time.hour() < 12 { "AM" } else { "PM" }),
        'M' => write!(out, "{:02}", time.minute()),
        'S' => write!(out, "{:02}", time.second()),
        's' => write!(out, "{}", time.unix_timestamp()),
        'F' => print(out, "%Y-%m-%d", time),
        'D' => print(out, "%m/%d/%y", time),
        'T' => print(out, "%H:%M:%S", time),
        'R' => print(out, "%H:%M", time),
        'z' => out.write_str("+0000"),
        'Z' => out.write_str("UTC"),
        '%' => out.write_char('%'),
        unknown => write!(out, "%{unknown}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_print_as_under_envoy() {
        let time = Duration::new(1_709_164_985, 4_503_000);
        for (pattern, expected) in [
            ("%Y-%m-%dT%H:%M:%E3SZ", "2024-02-29T00:03:05.004Z"),
            ("%Y/%m/%dT%T%z %s", "2024/02/29T00:03:05+0000 1709164985"),
            ("%3f %f %9f %E*S %Ez %Z", "004 004503000 004503000 05.004503 +00:00 UTC"),
            ("%a %d/%b/%y %I%p %j %% %q", "Thu 29/Feb/24 12AM 060 % %q"),
        ] {
            assert_eq!(timestamp(pattern, time), expected);
        }
    }
}
