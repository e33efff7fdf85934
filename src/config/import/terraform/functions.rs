//! The functions with which modules commonly assemble their settings.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, FuncCall};

use super::evaluate::{Evaluator, Gap, Outcome, is_equal, member};
use crate::tree::{Content, Tree};

impl Evaluator<'_> {
    pub(super) fn call(&mut self, call: &FuncCall) -> Outcome {
        if call.args.expand_final() || !call.name.namespace.is_empty() {
            return Err(Gap::Unknown);
        }
        let arguments: Vec<_> = call.args.iter().collect();
        Ok(match (call.name.name.as_str(), arguments.as_slice()) {
            // These change only the type, which the key decides here.
            (
                "jsonencode" | "tolist" | "toset" | "tomap" | "tostring" | "tonumber" | "tobool",
                [value],
            ) => self.known(value)?,
            ("try", choices) => {
                let mut outcomes = choices.iter().map(|choice| self.known(choice));
                outcomes.find(|outcome| *outcome != Err(Gap::Absent)).ok_or(Gap::Absent)??
            }
            ("can", [value]) => match self.known(value) {
                Err(Gap::Unknown) => return Err(Gap::Unknown),
                outcome => Content::Text(outcome.is_ok().to_string()),
            },
            ("coalesce", choices) => {
                let blanks = [Ok(Content::Null), Ok(Content::Text(String::new()))];
                let mut outcomes = choices.iter().map(|choice| self.known(choice));
                outcomes.find(|outcome| !blanks.contains(outcome)).ok_or(Gap::Absent)??
            }
            ("lookup", [map, key, rest @ ..]) => {
                match (member(self.known(map)?, &self.text(key)?), rest) {
                    (Err(Gap::Absent), [default]) => self.known(default)?,
                    (found, _) => found?,
                }
            }
            ("merge", maps) => self.merge(maps)?,
            ("concat", lists) => {
                let lists =
                    lists.iter().map(|list| self.list(list)).collect::<Outcome<Vec<_>>>()?;
                Content::List(lists.into_iter().flatten().collect())
            }
            ("flatten", [list]) => Content::List(flattened(self.list(list)?)?),
            ("keys", [map]) => {
                Content::List(self.members(map, false)?.into_iter().map(|it| it.0).collect())
            }
            ("values", [map]) => {
                Content::List(self.members(map, false)?.into_iter().map(|it| it.1).collect())
            }
            ("length", [value]) => Content::Text(match self.known(value)? {
                Content::List(items) => items.len().to_string(),
                Content::Map(entries) => entries.len().to_string(),
                Content::Text(text) if text.is_ascii() => text.len().to_string(),
                _ => return Err(Gap::Unknown),
            }),
            ("contains", [list, wanted]) => {
                let wanted = self.known(wanted)?;
                let items = self.list(list)?.into_iter();
                let matches = items.map(|item| is_equal(&item.content, &wanted));
                Content::Text(matches.collect::<Outcome<Vec<_>>>()?.contains(&true).to_string())
            }
            (name @ ("min" | "max"), numbers) => {
                let numbers = numbers.iter().map(|number| self.number(number));
                let pick = if name == "min" { f64::min } else { f64::max };
                let picked = numbers.collect::<Outcome<Vec<_>>>()?.into_iter().reduce(pick);
                Content::Text(picked.ok_or(Gap::Unknown)?.to_string())
            }
            _ => return Err(Gap::Unknown),
        })
    }

    fn list(&mut self, expression: &Expression) -> Outcome<Vec<Tree>> {
        match self.known(expression)? {
            Content::List(items) => Ok(items),
            _ => Err(Gap::Unknown),
        }
    }

    fn merge(&mut self, maps: &[&Expression]) -> Outcome {
        let mut merged = BTreeMap::new();
        for map in maps {
            match self.known(map)? {
                Content::Map(entries) => merged.extend(entries),
                Content::Null => {}
                _ => return Err(Gap::Unknown),
            }
        }
        Ok(Content::Map(merged.into_iter().collect()))
    }
}

fn flattened(items: Vec<Tree>) -> Outcome<Vec<Tree>> {
    let mut flat = Vec::new();
    for item in items {
        match item.content {
            Content::List(inner) => flat.extend(flattened(inner)?),
            Content::Unresolved(_) => return Err(Gap::Unknown),
            _ => flat.push(item),
        }
    }
    Ok(flat)
}
