//! Aliases that sort as their names do, since the deciders break ties by name.
//!
//! A name is cut at its dashes, and each part is replaced by its rank among the parts that follow
//! the same start. So `web-5d8f-x2k` still starts with the alias of `web`, by which a pod's
//! ReplicaSet and Deployment are known.

use std::collections::BTreeMap;

/// More than a Kubernetes name can have. It bounds the recursion.
const PARTS_MAX: usize = 130;

/// Which parts of a name must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    Nothing,
    /// The ordinal of a StatefulSet's pod.
    LastPart,
    All,
}

struct Name<'a> {
    parts: Vec<&'a str>,
    whole: &'a str,
    keep: Keep,
}

pub fn aliases(names: &BTreeMap<String, Keep>) -> Vec<(String, String)> {
    let mut names: Vec<_> = (names.iter())
        .map(|(whole, &keep)| Name { parts: whole.splitn(PARTS_MAX, '-').collect(), whole, keep })
        .collect();
    names.sort_by(|a, b| a.parts.cmp(&b.parts));
    let mut aliases = Vec::with_capacity(names.len());
    name_parts(&names, 0, "", &mut aliases);
    aliases
}

/// The names share their parts before `depth`, whose aliases make up `start`.
fn name_parts(names: &[Name<'_>], depth: usize, start: &str, aliases: &mut Vec<(String, String)>) {
    let branches: Vec<_> = names.chunk_by(|a, b| a.parts[depth] == b.parts[depth]).collect();
    let ends_here = |name: &Name<'_>| name.parts.len() == depth + 1;
    let is_kept = |name: &Name<'_>| {
        name.keep == Keep::All || (name.keep == Keep::LastPart && ends_here(name))
    };
    let kept: Vec<_> = (branches.iter())
        .map(|branch| branch.iter().any(is_kept).then(|| branch[0].parts[depth]))
        .collect();
    for (branch, part) in branches.into_iter().zip(filled(&kept)) {
        let alias = format!("{start}{part}");
        let (ended, longer) = branch.split_at(usize::from(ends_here(&branch[0])));
        name_parts(longer, depth + 1, &format!("{alias}-"), aliases);
        aliases.extend(ended.iter().map(|name| (name.whole.to_owned(), alias.clone())));
    }
}

/// Makes up the missing parts, so that all are in order.
fn filled(kept: &[Option<&str>]) -> Vec<String> {
    let width = kept.len().to_string().len();
    let mut parts = Vec::<String>::with_capacity(kept.len());
    while let Some(&next) = kept.get(parts.len()) {
        if let Some(part) = next {
            parts.push(part.into());
            continue;
        }
        let first = parts.len();
        let end = (first..kept.len()).find(|&index| kept[index].is_some()).unwrap_or(kept.len());
        let (low, high) =
            (parts.last().map_or("", String::as_str), kept.get(end).copied().flatten());
        let is_between = |letter: &char| {
            *format!("{letter}0") > *low && high.is_none_or(|high| *format!("{letter}:") < *high)
        };
        // A dot sorts after a dash, and before every digit and letter.
        let letter = ('n'..='z').chain(('a'..'n').rev()).find(is_between);
        let stem = letter.map_or_else(|| format!("{low}."), String::from);
        parts.extend((first..end).map(|rank| format!("{stem}{rank:0width$}")));
    }
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn aliases_keep_order_stems_ordinals_and_public_words_and_nothing_else(
            plain in prop::collection::vec("(kube|[a-z0-9.]{0,2}Q)(-(system|[0-9a]{0,2}Q)){0,3}", 0..40),
            pods in prop::collection::vec("[a-z]?Q-[0-9]{1,2}", 0..10),
        ) {
            let mut names: BTreeMap<_, _> = plain.into_iter().map(|n| (n, Keep::Nothing)).collect();
            names.extend(pods.into_iter().map(|name| (name, Keep::LastPart)));
            names.extend(["kube-system", "true", "type"].map(|word| (word.into(), Keep::All)));
            let aliases = BTreeMap::from_iter(aliases(&names));
            prop_assert!(aliases.keys().eq(names.keys()));
            prop_assert!(aliases.values().is_sorted_by(|a, b| a < b), "{aliases:?}");
            let last = |name: &str| name.rsplit('-').next().map(String::from);
            for (name, alias) in &aliases {
                prop_assert!(!alias.contains('Q'), "{alias}");
                prop_assert!(names[name] != Keep::All || alias == name);
                prop_assert!(names[name] != Keep::LastPart || last(alias) == last(name));
                if let Some(stem) = name.rsplit_once('-').and_then(|(stem, _)| aliases.get(stem)) {
                    prop_assert_eq!(alias.rsplit_once('-').map(|(start, _)| start), Some(&**stem));
                }
            }
        }
    }
}
