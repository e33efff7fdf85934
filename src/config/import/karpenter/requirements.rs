//! A NodePool's requirements, as the constraints and labels of a node template.

use std::collections::BTreeSet;

use plimsoll_model::{
    ARCH_LABEL, CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, ON_DEMAND, OS_LABEL, SPOT, ZONE_LABEL,
};
use serde_json::{Value, json};

use super::{Import, Pool};
use crate::tree::Tree;

const PATH: &str = "spec.template.spec.requirements";
/// The domains of the labels that Karpenter's providers, and EKS Auto Mode, describe machines by.
const PROVIDER_DOMAINS: [&str; 4] =
    ["karpenter.k8s.aws", "eks.amazonaws.com", "karpenter.k8s.gcp", "karpenter.azure.com"];
/// The categories of the families that AWS's catalogue lists unasked.
const CATEGORIES: [&str; 3] = ["c", "m", "r"];

#[derive(Clone, Copy)]
enum Test {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    AtLeast(u32),
    AtMost(u32),
}

struct Rule<'a> {
    source: &'a Tree,
    key: &'a str,
    test: Test,
    values: Vec<&'a str>,
}

impl<'a> Rule<'a> {
    fn read(source: &'a Tree) -> Result<Self, String> {
        let key = source.text_at("key").ok_or("a requirement needs a key")?;
        let values: Option<Vec<_>> = source.items_at("values").iter().map(Tree::as_text).collect();
        let values = values.ok_or(format!("the values of {key} must be a list of words"))?;
        let operator = source.text_at("operator").unwrap_or_default();
        let bound = || match values[..] {
            [only] => only.parse::<u32>().ok(),
            _ => None,
        };
        let bound = || bound().ok_or(format!("{operator} on {key} needs one whole number"));
        let test = match operator {
            "In" | "NotIn" if values.is_empty() => {
                return Err(format!("{operator} on {key} needs values"));
            }
            "In" => Test::In,
            "NotIn" => Test::NotIn,
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::DoesNotExist,
            "Gt" => Test::AtLeast(bound()?.saturating_add(1)),
            "Gte" => Test::AtLeast(bound()?),
            "Lt" => Test::AtMost(bound()?.saturating_sub(1)),
            "Lte" => Test::AtMost(bound()?),
            _ => {
                let known = "In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte, Lte";
                return Err(format!("the operator {operator:?} is not one of {known}"));
            }
        };
        let known: &[&str] = match key {
            CAPACITY_TYPE_LABEL => &[SPOT, ON_DEMAND, "reserved"],
            ARCH_LABEL => &["amd64", "arm64"],
            _ => &values,
        };
        if let Some(odd) = values.iter().find(|value| !known.contains(value)) {
            return Err(format!("{key} has no value {odd:?}: it is one of {}", known.join(", ")));
        }
        Ok(Self { source, key, test, values })
    }

    /// Its key, without a provider's domain.
    fn subject(&self) -> &'a str {
        match self.key.split_once('/') {
            Some((domain, name)) if PROVIDER_DOMAINS.contains(&domain) => name,
            _ => self.key,
        }
    }

    fn admits(&self, value: &str) -> bool {
        match self.test {
            Test::In => self.values.contains(&value),
            Test::NotIn => !self.values.contains(&value),
            Test::Exists => true,
            Test::DoesNotExist => false,
            Test::AtLeast(bound) => value.parse().is_ok_and(|n: u32| n >= bound),
            Test::AtMost(bound) => value.parse().is_ok_and(|n: u32| n <= bound),
        }
    }

    /// Whether its key is the user's own, and so a label that Karpenter would put on the node.
    fn is_custom(&self) -> bool {
        let domain = self.key.split_once('/').map_or("", |(domain, _)| domain);
        self.subject() == self.key
            && !["kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh"]
                .iter()
                .any(|known| domain.ends_with(known))
    }

    /// What of it the template does not say.
    fn shortfall(&self) -> Option<&'static str> {
        let lists = |known: &[&str]| self.values.iter().all(|value| known.contains(value));
        match (self.subject(), self.test) {
            (CAPACITY_TYPE_LABEL, Test::In) if self.values.contains(&"reserved") => {
                Some("reserved counts as on-demand: state reservations as prices.commitments")
            }
            (CAPACITY_TYPE_LABEL | ARCH_LABEL | "instance-generation", _) => None,
            (OS_LABEL, _) if self.admits("linux") => None,
            (ZONE_LABEL, Test::In) | ("instance-family", Test::In | Test::NotIn) => None,
            ("instance-category", Test::In) if !lists(&CATEGORIES) => Some(
                "only c, m and r are offered unasked: name other families in \
                 constraints.instance_families.include",
            ),
            ("instance-category", _) => None,
            ("instance-cpu" | "instance-memory", Test::AtLeast(_) | Test::AtMost(_)) => None,
            ("instance-cpu" | "instance-memory", Test::In) => {
                (self.values.len() > 1).then_some("the sizes in between are allowed too")
            }
            (INSTANCE_TYPE_LABEL, Test::In) => Some(
                "every size of these families is allowed: bound them by constraints.min_cpu and max_cpu",
            ),
            (_, Test::In) if self.is_custom() && self.values.len() == 1 => None,
            _ if self.is_custom() => {
                Some("not carried over: a template gives a label one value, so write one for each")
            }
            (ZONE_LABEL | "instance-family" | "instance-cpu" | "instance-memory", Test::Exists) => {
                None
            }
            _ => Some("not carried over: a template has no such constraint"),
        }
    }
}

struct Rules<'a>(Vec<Rule<'a>>);

impl<'a> Rules<'a> {
    fn on(&self, subject: &'static str) -> impl Iterator<Item = &Rule<'a>> {
        self.0.iter().filter(move |rule| rule.subject() == subject)
    }

    fn admit(&self, subject: &'static str, value: &str) -> bool {
        self.on(subject).all(|rule| rule.admits(value))
    }

    /// The values that are left, if a rule lists any.
    fn listed(&self, subject: &'static str) -> Option<Vec<&'a str>> {
        let listing = self.on(subject).find(|rule| matches!(rule.test, Test::In))?;
        Some(listing.values.iter().copied().filter(|value| self.admit(subject, value)).collect())
    }

    fn range(&self, subject: &'static str) -> Result<(Option<u32>, Option<u32>), String> {
        if let Some(listed) = self.listed(subject) {
            let numbers: Result<BTreeSet<u32>, _> = listed.iter().map(|it| it.parse()).collect();
            let numbers =
                numbers.map_err(|_| format!("the values of {subject} must be numbers"))?;
            return Ok((numbers.first().copied(), numbers.last().copied()));
        }
        let (mut least, mut most) = (None, None);
        for rule in self.on(subject) {
            match rule.test {
                Test::AtLeast(bound) => least = least.max(Some(bound)),
                Test::AtMost(bound) => most = Some(bound.min(most.unwrap_or(bound))),
                _ => {}
            }
        }
        Ok((least, most))
    }

    /// Whether the rules on categories and generations admit a family such as `m6i`.
    fn admit_family(&self, family: &str) -> bool {
        let (category, rest) =
            family.split_at(family.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let generation = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        self.admit("instance-category", category)
            && self.admit("instance-generation", generation)
            && self.admit("instance-family", family)
    }

    fn families(&self) -> Result<Value, String> {
        let of_types = self.listed(INSTANCE_TYPE_LABEL).map(|types| {
            types.into_iter().filter_map(|name| name.split(['.', '-']).next()).collect()
        });
        if let Some(named) = of_types.or(self.listed("instance-family")) {
            let include: BTreeSet<_> =
                named.into_iter().filter(|it| self.admit_family(it)).collect();
            if include.is_empty() {
                return Err("no machine family meets them all".into());
            }
            return Ok(json!({"include": include}));
        }
        let barred = self.on("instance-family").flat_map(|rule| &rule.values);
        let mut exclude: BTreeSet<_> = barred.map(|family| family.to_string()).collect();
        for category in CATEGORIES {
            for generation in 5..=9 {
                let families =
                    ["", "a", "g", "i"].map(|end| format!("{category}{generation}{end}"));
                exclude.extend(families.into_iter().filter(|family| !self.admit_family(family)));
            }
        }
        Ok(if exclude.is_empty() { Value::Null } else { json!({"exclude": exclude}) })
    }

    fn constraints(&self) -> Result<Value, String> {
        // A template reads an empty list as "any".
        let architectures = ["amd64", "arm64"].into_iter().filter(|it| self.admit(ARCH_LABEL, it));
        let architectures: Vec<_> = architectures.collect();
        for subject in [ARCH_LABEL, ZONE_LABEL, "instance-cpu", "instance-memory"] {
            let is_empty = self.listed(subject).is_some_and(|values| values.is_empty());
            if is_empty || (subject == ARCH_LABEL && architectures.is_empty()) {
                return Err(format!("no value of {subject} meets them all"));
            }
        }
        let allows = |kind| self.admit(CAPACITY_TYPE_LABEL, kind);
        let names_reserved =
            self.listed(CAPACITY_TYPE_LABEL).is_some_and(|it| it.contains(&"reserved"));
        let (cpu, memory) = (self.range("instance-cpu")?, self.range("instance-memory")?);
        Ok(json!({
            "spot": allows(SPOT) && self.on(CAPACITY_TYPE_LABEL).next().is_some(),
            "on_demand": allows(ON_DEMAND) || names_reserved,
            "architectures": architectures,
            "azs": self.listed(ZONE_LABEL),
            "instance_families": self.families()?,
            "min_cpu": cpu.0,
            "max_cpu": cpu.1,
            "min_memory": memory.0,
            "max_memory": memory.1,
        }))
    }
}

impl Import {
    /// The template's constraints, and the labels that the requirements fix.
    pub(super) fn requirements(&mut self, pool: &Pool<'_>) -> (Tree, Vec<(String, Tree)>) {
        let block = pool.object.get(PATH).unwrap_or(pool.object);
        let read = pool.object.items_at(PATH).iter().filter_map(|source| {
            Rule::read(source).map_err(|why| self.refuse(source, PATH, why)).ok()
        });
        let rules = Rules(read.collect());
        let mut labels = vec![];
        for rule in &rules.0 {
            let origin = &rule.source.origin;
            match rule.shortfall() {
                Some(message) => self.note(origin, rule.key, message),
                None if rule.is_custom() => {
                    labels.extend(
                        rule.values.first().map(|it| (rule.key.into(), Tree::text(origin, *it))),
                    );
                }
                None => {}
            }
            if let Some(least) = rule.source.get("minValues") {
                self.leave(least, "minValues", "see policy.spot_instances.spot_diversity_enabled");
            }
        }
        if rules.on(CAPACITY_TYPE_LABEL).next().is_none() {
            let message = "is not stated, so the template is on-demand only: see constraints.spot";
            self.note(&block.origin, CAPACITY_TYPE_LABEL, message);
        }
        let constraints = rules.constraints().map_err(|why| self.refuse(block, PATH, why));
        (Tree::made(&block.origin, constraints.unwrap_or(json!({}))), labels)
    }
}
