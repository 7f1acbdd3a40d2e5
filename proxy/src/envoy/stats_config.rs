//! The bootstrap's own rules for turning parts of stat names into tags.

use envoy_types::pb::envoy::config::metrics::v3::{self as pb, tag_specifier::TagValue};
use regex::Regex;

use super::report::{Harmless, Report, take};
use crate::{config::Code, observe::StatTag};

pub(super) fn stat_tags(cx: &mut Report, mut pb: pb::StatsConfig) -> Option<Vec<StatTag>> {
    let tags = take!(cx.list, pb.stats_tags, tag);
    pb.use_all_default_tags.take_if(|all| all.value);
    let tuning = &["use_all_default_tags", "stats_matcher", "histogram_bucket_settings"];
    cx.finish_but(&pb, Harmless::tuning(tuning));
    Some(tags)
}

fn tag(cx: &mut Report, pb: pb::TagSpecifier) -> Option<StatTag> {
    let name = pb.tag_name;
    // With no value it names one of the default tags, which are always on.
    match pb.tag_value? {
        TagValue::FixedValue(value) => Some(StatTag::Fixed { name, value }),
        TagValue::Regex(pattern) => match Regex::new(&without_lookahead(&pattern)) {
            Ok(regex) => Some(StatTag::Extracted { name, regex }),
            Err(_) => {
                let message = "is malformed, or needs backtracking; the tag is left out";
                cx.warn_at("regex", Code::Unsupported, message);
                None
            }
        },
    }
}

/// Only the groups of a match matter. So a lookahead that ends the pattern, as in `(a(?=b))`, can
/// be matched after them instead: `(a)(?:b)`.
fn without_lookahead(pattern: &str) -> String {
    let rewritten = pattern.split_once("(?=").and_then(|(before, rest)| {
        let (ahead, closing) = rest.split_once(')')?;
        let is_last = !before.contains('|') && closing.chars().all(|it| it == ')');
        is_last.then(|| format!("{before}{closing}(?:{ahead})"))
    });
    rewritten.unwrap_or_else(|| pattern.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookahead_at_the_end_stays_out_of_the_group() {
        let regex = Regex::new(&without_lookahead(r"^kafka\..*\.(.*?(?=_duration|$))")).unwrap();
        assert_eq!(&regex.captures("kafka.b1.response.fetch_duration").unwrap()[1], "fetch");
        assert_eq!(&regex.captures("kafka.b1.request.fetch").unwrap()[1], "fetch");
        for elsewhere in ["(a(?=b))c", "(a(?=b))+", "(x|a(?=b))"] {
            assert_eq!(without_lookahead(elsewhere), elsewhere);
        }
    }
}
