//! Stats in Prometheus's text format, with Envoy's metric names and labels.

use std::collections::{BTreeMap, btree_map::Entry};

use super::Selection;
use crate::observe::Tagger;

pub(super) fn print(stats: &Selection, tagger: &Tagger<'_>) -> String {
    let mut families = Families::default();
    for (name, (kind, value)) in &stats.numbers {
        let series = Series::new(name, tagger);
        families.add(&series, kind, [series.line("", None, value)]);
    }
    for (name, text) in &stats.texts {
        let series = Series::new(name, tagger);
        families.add(&series, "gauge", [series.line("", Some(("text_value", text)), 0)]);
    }
    for (name, values) in &stats.histograms {
        let series = Series::new(name, tagger);
        let buckets = (values.cumulative().map(|(bound, count)| (bound.to_string(), count)))
            .chain([("+Inf".to_owned(), values.count())])
            .map(|(bound, count)| series.line("_bucket", Some(("le", &bound)), count));
        let totals =
            [series.line("_sum", None, values.sum()), series.line("_count", None, values.count())];
        families.add(&series, "histogram", buckets.chain(totals));
    }
    families.0.into_values().map(|(_, text)| text).collect()
}

/// The type and the text of each metric. The format wants all its series together.
#[derive(Default)]
struct Families(BTreeMap<String, (&'static str, String)>);

impl Families {
    fn add(
        &mut self,
        series: &Series,
        kind: &'static str,
        lines: impl IntoIterator<Item = String>,
    ) {
        let (known_kind, text) = match self.0.entry(series.metric.clone()) {
            Entry::Occupied(family) => family.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert((kind, format!("# TYPE {} {kind}\n", series.metric)))
            }
        };
        // A metric of two types, which a configured tag could make, would fail the whole scrape.
        if *known_kind == kind {
            text.extend(lines);
        }
    }
}

struct Series {
    metric: String,
    labels: Vec<String>,
}

impl Series {
    fn new(stat: &str, tagger: &Tagger<'_>) -> Self {
        let (rest, tags) = tagger.split(stat);
        let namespace = if rest.starts_with("postern.") { "" } else { "envoy_" };
        let mut names = vec!["le".to_owned(), "text_value".to_owned()];
        let mut labels = Vec::new();
        for (name, value) in tags {
            let name = identifier(name);
            if !names.contains(&name) {
                labels.push(label(&name, value));
                names.push(name);
            }
        }
        Self { metric: identifier(&format!("{namespace}{rest}")), labels }
    }

    fn line(&self, suffix: &str, extra: Option<(&str, &str)>, value: impl ToString) -> String {
        let extra = extra.map(|(name, value)| label(name, value));
        let labels = Vec::from_iter(self.labels.iter().chain(&extra).map(String::as_str));
        format!("{}{suffix}{{{}}} {}\n", self.metric, labels.join(","), value.to_string())
    }
}

fn identifier(name: &str) -> String {
    let lead = if name.starts_with(|it: char| it.is_ascii_alphabetic()) { "" } else { "_" };
    format!("{lead}{}", name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"))
}

fn label(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}
