//! Builds trees from a parser's events. JSON is read as the YAML that it is.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::{
    Key, Node, Scalar, Span, Value,
    limits::{most_bytes, most_values},
};

/// Levels of lists and maps. Everything that walks a tree recurses, and Kuma's deepest
/// configuration has about 30.
const MAX_DEPTH: usize = 100;

const FENCE: &str = "a Markdown fence is not YAML; remove the lines that start with ```";

/// Why a text is no document. The message never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SyntaxError {
    pub message: String,
    pub span: Span,
}

/// The documents of a YAML or JSON text, without the empty ones.
pub(crate) fn parse(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let options = granit_parser::options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options);
    let mut builder =
        Builder { text, events, anchors: HashMap::new(), values: 0, copied_bytes: 0, last_end: 0 };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (event, span) if event.is_node() => {
                documents.extend(Some(builder.node(event, span, 0)?).filter(|n| !n.is_null()));
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Size)>,
    values: usize,
    copied_bytes: usize,
    /// Where the latest event ended.
    last_end: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), SyntaxError> {
        let offset = |marker: &granit_parser::Marker| marker.byte_offset().unwrap_or(0);
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.last_end = offset(&span.end);
                Ok((event, Span { start: offset(&span.start), end: self.last_end }))
            }
            Some(Err(cause)) => {
                let start = offset(cause.marker());
                let message = match self.text.get(start..) {
                    Some(rest) if rest.starts_with("```") => FENCE.to_owned(),
                    _ => format!("not valid YAML or JSON: {}", cause.info()),
                };
                Err(error(message, Span { start, end: start }))
            }
            None => {
                Err(error("the text ends early", Span { start: self.last_end, end: self.last_end }))
            }
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, SyntaxError> {
        check_depth(depth, span)?;
        self.values += 1;
        if self.values > most_values() {
            return Err(error(format!("the file has more than {} values", most_values()), span));
        }
        let (value, anchor, tag) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth),
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (scalar(value.into_owned(), style, tag.as_deref()), anchor_id, tag)
            }
            Event::SequenceStart { anchor_id, tag, .. } => (self.list(depth + 1)?, anchor_id, tag),
            Event::MappingStart { anchor_id, tag, .. } => (self.map(depth + 1)?, anchor_id, tag),
            _ => return Err(error("expected a value", span)),
        };
        // `!include` and its like ask for work that nothing here does.
        if tag.is_some_and(|tag| tag.core_suffix().is_none()) {
            return Err(error("custom YAML tags are not supported", span));
        }
        let node = Node { value, span: Span { end: self.last_end.max(span.start), ..span } };
        if anchor != 0 {
            let size = Size::of(&node);
            self.charge(size, span)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(Value::List(items)),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let Value::Scalar(key) = self.node(event, span, depth)?.value else {
                return Err(error("a key must be text; is this a template, not filled in?", span));
            };
            let (event, value_span) = self.next()?;
            let value = self.node(event, value_span, depth)?;
            if !seen.insert(key.text.clone()) {
                let message = format!("duplicate key `{:.64}`", key.text);
                return Err(error(message, span));
            }
            match key.text == "<<" && !key.quoted {
                true => merged = entries_to_merge(value, span)?,
                false => entries.push((Key { text: key.text, span }, value)),
            }
        }
        entries.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.text.clone())));
        Ok(Value::Map(entries))
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node, SyntaxError> {
        let circular = || error("an alias cannot stand inside its own anchor", span);
        let &(_, size) = self.anchors.get(&anchor).ok_or_else(circular)?;
        check_depth(depth + size.depth, span)?;
        self.charge(size, span)?;
        self.anchors.get(&anchor).map(|(node, _)| node.clone()).ok_or_else(circular)
    }

    fn charge(&mut self, size: Size, span: Span) -> Result<(), SyntaxError> {
        self.copied_bytes += size.bytes;
        if self.copied_bytes > most_bytes() {
            let message = format!("aliases expand to more than {} MiB", most_bytes() >> 20);
            return Err(error(message, span));
        }
        Ok(())
    }
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let quoted = !matches!(style, ScalarStyle::Plain { .. })
        || tag.and_then(Tag::core_suffix) == Some("str");
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" if !quoted => Value::Null,
        _ => Value::Scalar(Scalar { text, quoted }),
    }
}

/// The entries that a merge key brings, those that win first.
fn entries_to_merge(value: Node, span: Span) -> Result<Vec<(Key, Node)>, SyntaxError> {
    let maps = match value.value {
        Value::List(maps) => maps,
        _ => vec![value],
    };
    let mut merged = Vec::new();
    for map in maps {
        let Value::Map(entries) = map.value else {
            return Err(error("`<<` merges a map, or a list of maps", span));
        };
        merged.extend(entries);
    }
    Ok(merged)
}

fn check_depth(depth: usize, span: Span) -> Result<(), SyntaxError> {
    match depth > MAX_DEPTH {
        true => Err(error(format!("values are nested more than {MAX_DEPTH} deep"), span)),
        false => Ok(()),
    }
}

fn error(message: impl Into<String>, span: Span) -> SyntaxError {
    SyntaxError { message: message.into(), span }
}

/// What a copy of a tree costs.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    depth: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let own = Self { bytes: size_of::<Node>(), depth: 0 };
        match &node.value {
            Value::Null => own,
            Value::Scalar(scalar) => Self { bytes: own.bytes + scalar.text.len(), ..own },
            Value::List(items) => items.iter().fold(own, |size, item| size.holding(item, 0)),
            Value::Map(entries) => entries.iter().fold(own, |size, (key, value)| {
                size.holding(value, size_of::<Key>() + key.text.len())
            }),
        }
    }

    fn holding(self, child: &Node, key_bytes: usize) -> Self {
        let child = Self::of(child);
        Self { bytes: self.bytes + key_bytes + child.bytes, depth: self.depth.max(child.depth + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The documents of a text, in one spelling.
    fn shape(text: &str) -> String {
        fn write(node: &Node) -> String {
            let join = |parts: Vec<String>| parts.join(" ");
            match &node.value {
                Value::Null => "~".to_owned(),
                Value::Scalar(scalar) => scalar.text.clone(),
                Value::List(items) => format!("[{}]", join(items.iter().map(write).collect())),
                Value::Map(entries) => {
                    let entries = entries.iter().map(|(k, v)| format!("{}={}", k.text, write(v)));
                    format!("{{{}}}", join(entries.collect()))
                }
            }
        }
        parse(text).unwrap().iter().map(write).collect::<Vec<_>>().join("; ")
    }

    fn refusal(text: &str) -> String {
        parse(text).unwrap_err().message
    }

    #[test]
    fn every_way_of_saving_a_file_gives_the_same_tree() {
        for text in [
            "a:\n- 1\n- b: x\nc:\n",
            "\u{feff}a:\r\n- 1\r\n- b: x\r\nc: null\r\n",
            "---\n# nothing\n---\na: [1, {b: 'x'}] # note\nc: ~\n...\n---\n",
            "{\n\t\"a\": [\n\t\t1,\n\t\t{\"b\":\t\"\\u0078\"}\n\t],\n\t\"c\":null\n}",
        ] {
            assert_eq!(shape(text), "{a=[1 {b=x}] c=~}", "{text:?}");
        }
        assert_eq!(shape("a\n---\nb"), "a; b");
        assert_eq!(shape(""), "");
    }

    #[test]
    fn a_string_is_told_from_a_bare_scalar() {
        let list = parse("[1, '1', !!str 1, 'null']").unwrap().remove(0);
        let quoted = list.as_list().unwrap().iter().map(|item| match &item.value {
            Value::Scalar(scalar) => scalar.quoted,
            other => panic!("{other:?}"),
        });
        assert_eq!(quoted.collect::<Vec<_>>(), [false, true, true, true]);
    }

    #[test]
    fn spans_count_bytes() {
        let text = "\u{feff}é: ü\r\nports: [80, 443]\r\n";
        let root = parse(text).unwrap().remove(0);
        let at = |span: Span| text.get(span.start..span.end).unwrap();
        let (key, value) = &root.as_map().unwrap()[1];
        assert_eq!((at(key.span), at(value.span)), ("ports", "[80, 443]"));
    }

    #[test]
    fn a_maps_own_keys_beat_merged_ones_and_earlier_merges_beat_later() {
        let text = "- &a {x: 1, y: 1}\n- &b {y: 2, z: 2}\n- {<<: [*a, *b], x: 3}\n- {'<<': *a}";
        assert_eq!(shape(text), "[{x=1 y=1} {y=2 z=2} {x=3 y=1 z=2} {<<={x=1 y=1}}]");
    }

    #[test]
    fn what_would_be_misread_is_refused() {
        assert_eq!(refusal("a: 1\n'a': 2"), "duplicate key `a`");
        assert!(refusal("a: !include b.yaml").contains("tags"));
        assert!(refusal("a: {{ .Values.a }}").contains("template"));
        assert_eq!([refusal("```yaml\na: 1\n```\n"), refusal("a: 1\r\n```\r\n")], [FENCE; 2]);
        assert!(refusal("<<: 1").contains("merges a map"));
        assert!(refusal("&a [*a]").contains("its own anchor"));
    }

    #[test]
    fn nesting_is_limited_even_through_aliases() {
        let nest = |inner: &str, n| format!("{}{inner}{}", "[".repeat(n), "]".repeat(n));
        assert!(parse(&nest("1", MAX_DEPTH)).is_ok());
        assert!(refusal(&nest("1", MAX_DEPTH + 1)).contains("nested"));
        assert!(parse(&nest("1", 100_000)).is_err());
        let doubled = format!("- &a {}\n- {}", nest("1", 60), nest("*a", 60));
        assert!(refusal(&doubled).contains("nested"));
    }

    #[test]
    fn aliases_cannot_expand_without_bound() {
        let copies = |count| format!("- &a {}\n{}", "x".repeat(1 << 20), "- *a\n".repeat(count));
        assert!(parse(&copies(62)).is_ok());
        assert_eq!(refusal(&copies(63)), "aliases expand to more than 64 MiB");

        let mut text = format!("- &a0 {}\n", "x".repeat(4096));
        for level in 1..12 {
            text += &format!("- &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(10));
        }
        assert_eq!(refusal(&text), "aliases expand to more than 64 MiB");
    }
}
