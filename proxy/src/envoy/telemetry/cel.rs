//! The part of CEL that Kuma writes in the filters of access logs.
//!
//! That is tests of the SNI and of the caller's URI, joined by `&&` and `||`. There is no negation,
//! so CEL's error for an absent attribute can count as false.

use crate::config::{LogFilter, StringMatch};

const MAX_DEPTH: usize = 32;

/// Fails with the part of the expression from where it could not be read.
pub(in crate::envoy) fn parse(expression: &str) -> Result<LogFilter, &str> {
    let mut parser = Parser { rest: expression, depth: 0 };
    let filter = parser.alternatives();
    filter.filter(|_| parser.rest.trim().is_empty()).ok_or(parser.rest)
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn alternatives(&mut self) -> Option<LogFilter> {
        self.joined("||", LogFilter::Any, |parser| parser.joined("&&", LogFilter::All, Self::term))
    }

    fn joined(
        &mut self,
        operator: &str,
        join: fn(Vec<LogFilter>) -> LogFilter,
        operand: impl Fn(&mut Self) -> Option<LogFilter>,
    ) -> Option<LogFilter> {
        let mut operands = vec![operand(self)?];
        while self.eat(operator) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 { operands.pop() } else { Some(join(operands)) }
    }

    fn term(&mut self) -> Option<LogFilter> {
        if self.depth < MAX_DEPTH && self.eat("(") {
            self.depth += 1;
            let inner = self.alternatives()?;
            self.depth -= 1;
            self.eat(")").then_some(inner)
        } else if self.eat("connection.requested_server_name") {
            self.test().map(LogFilter::ServerName)
        } else if self.eat("connection.uri_san_peer_certificate") {
            self.test().map(LogFilter::CallerUri)
        } else {
            None
        }
    }

    fn test(&mut self) -> Option<StringMatch> {
        if self.eat("==") {
            return self.string().map(StringMatch::exact);
        }
        (self.eat(".startsWith") && self.eat("(")).then_some(())?;
        let prefix = self.string()?;
        self.eat(")").then(|| StringMatch::prefix(prefix))
    }

    /// It has every escape that Go's `strconv.Quote` writes.
    fn string(&mut self) -> Option<String> {
        let mut letters = self.rest.trim_start().chars();
        let quote = letters.next().filter(|quote| matches!(quote, '"' | '\''))?;
        let mut text = String::new();
        loop {
            text.push(match letters.next()? {
                letter if letter == quote => break,
                '\n' | '\r' => return None,
                '\\' => match letters.next()? {
                    letter @ ('\\' | '"' | '\'' | '?' | '`') => letter,
                    'a' => '\x07',
                    'b' => '\x08',
                    'f' => '\x0c',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'v' => '\x0b',
                    'x' => code_point(&mut letters, 2)?,
                    'u' => code_point(&mut letters, 4)?,
                    'U' => code_point(&mut letters, 8)?,
                    _ => return None,
                },
                letter => letter,
            });
        }
        self.rest = letters.as_str();
        Some(text)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }
}

fn code_point(letters: &mut impl Iterator<Item = char>, digits: usize) -> Option<char> {
    let code = (0..digits).try_fold(0, |code, _| Some(code << 4 | letters.next()?.to_digit(16)?));
    char::from_u32(code?)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// An expression, and what it means.
    fn generate(rng: &mut Rng, depth: usize) -> (String, LogFilter) {
        if depth > 0 && rng.bool() {
            let count = rng.usize(2..4);
            let (sources, filters): (Vec<_>, _) =
                (0..count).map(|_| generate(rng, depth - 1)).unzip();
            return match rng.bool() {
                true => (format!("({})", sources.join(" && ")), LogFilter::All(filters)),
                false => (format!("( {} )", sources.join("||")), LogFilter::Any(filters)),
            };
        }
        let letters =
            [("a", "a"), ("\\\"", "\""), ("\\\\", "\\"), ("\\u00e9", "é"), ("&&)'", "&&)'")];
        let (quoted, text): (String, String) =
            (0..rng.usize(..5)).filter_map(|_| rng.choice(letters)).unzip();
        let (source, test) = match rng.bool() {
            true => (format!(" == \"{quoted}\""), StringMatch::exact(text)),
            false => (format!(".startsWith(\"{quoted}\")"), StringMatch::prefix(text)),
        };
        match rng.bool() {
            true => {
                (format!("connection.requested_server_name{source}"), LogFilter::ServerName(test))
            }
            false => {
                (format!("connection.uri_san_peer_certificate{source}"), LogFilter::CallerUri(test))
            }
        }
    }

    #[test]
    fn any_expression_reads_as_it_was_meant_and_no_cut_one_is_taken_for_whole() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..1000 {
            let (source, filter) = generate(&mut rng, 3);
            assert_eq!(parse(&source), Ok(filter));
            let cut = source.get(..rng.usize(..source.len())).unwrap();
            assert!(parse(cut).is_err(), "{cut}");
        }
    }

    #[test]
    fn and_binds_tighter_than_or() {
        let source = |name| format!("connection.requested_server_name == '{name}'");
        let [a, b, c] = ["a", "b", "c"].map(|name| LogFilter::ServerName(StringMatch::exact(name)));
        assert_eq!(
            parse(&format!("{} || {} && {}", source("a"), source("b"), source("c"))),
            Ok(LogFilter::Any(vec![a, LogFilter::All(vec![b, c])]))
        );
    }

    #[test]
    fn other_cel_and_deep_nesting_are_refused_where_they_begin() {
        let known = "connection.requested_server_name == 'a'";
        assert_eq!(parse(&format!("{known} &&response.code>1")), Err("response.code>1"));
        for (depth, is_read) in [(32, true), (33, false), (9999, false)] {
            let nested = format!("{}{known}{}", "(".repeat(depth), ")".repeat(depth));
            assert_eq!(parse(&nested).is_ok(), is_read);
        }
    }
}
