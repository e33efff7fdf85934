//! The sizes and spot prices of EC2's instance types.

use std::collections::BTreeMap;

use plimsoll_model::{MIB, Price, Resources};
use serde::Deserialize;

use super::{
    Aws,
    ec2::{Items, Query},
};
use crate::support::CallError;

/// The most types that one request may name.
const TYPES_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    cores: u32,
    memory_mib: u32,
    pub arch: &'static str,
    pub gpu: Option<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Gpu {
    manufacturer: String,
    name: String,
    count: u32,
}

/// By instance type and zone.
pub type SpotPrices = BTreeMap<(String, String), Price>;

impl Gpu {
    /// Such as `nvidia-t4`.
    pub fn label(&self) -> String {
        format!("{}-{}", self.manufacturer, self.name).to_lowercase().replace(' ', "-")
    }
}

impl Shape {
    pub fn at_least(cores: u32, memory_mib: u32) -> Self {
        Self { cores, memory_mib, arch: "amd64", gpu: None }
    }

    /// What a pod can count on, whichever of the two it gets.
    pub fn least(self, other: Self) -> Self {
        let gpus = self.gpu.zip(other.gpu);
        Self {
            cores: self.cores.min(other.cores),
            memory_mib: self.memory_mib.min(other.memory_mib),
            arch: self.arch,
            gpu: gpus.map(|(own, theirs)| Gpu { count: own.count.min(theirs.count), ..own }),
        }
    }

    pub fn capacity(&self) -> Resources {
        let mut capacity = Resources {
            cpu: i64::from(self.cores) * 1000,
            memory: i64::from(self.memory_mib) * MIB,
            pods: 110,
            ..Resources::default()
        };
        if let Some(gpu) = &self.gpu {
            capacity.set(&format!("{}.com/gpu", gpu.manufacturer.to_lowercase()), gpu.count.into());
        }
        capacity
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceType {
    instance_type: String,
    v_cpu_info: Cores,
    memory_info: Memory,
    processor_info: Processor,
    gpu_info: Option<Gpus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cores {
    default_v_cpus: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    size_in_mi_b: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Processor {
    supported_architectures: Items<String>,
}

#[derive(Deserialize)]
struct Gpus {
    gpus: Items<Gpu>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Quote {
    instance_type: String,
    availability_zone: String,
    spot_price: f64,
    timestamp: String,
}

impl Aws {
    pub(super) async fn read_shapes(
        &self,
        types: &[String],
    ) -> Result<BTreeMap<String, Shape>, CallError> {
        let mut shapes = BTreeMap::new();
        for types in types.chunks(TYPES_MAX) {
            let query = Query::new("DescribeInstanceTypes").with_list("InstanceType", types);
            for found in self.clients.ec2.list::<InstanceType>(query).await? {
                let architectures = found.processor_info.supported_architectures.item;
                let is_arm = architectures.iter().any(|arch| arch.starts_with("arm64"));
                let shape = Shape {
                    cores: found.v_cpu_info.default_v_cpus,
                    memory_mib: found.memory_info.size_in_mi_b,
                    arch: if is_arm { "arm64" } else { "amd64" },
                    gpu: found.gpu_info.and_then(|info| info.gpus.item.into_iter().next()),
                };
                shapes.insert(found.instance_type, shape);
            }
        }
        Ok(shapes)
    }

    /// Empty if prices cannot be read, and then the configured ones apply.
    pub(super) async fn spot_prices(&self, types: &Vec<String>) -> SpotPrices {
        let prices = self.prices.get(types, self.read_spot_prices(types)).await;
        if let Err(CallError::Denied(_)) = prices {
            self.warnings
                .once("without ec2:DescribeSpotPriceHistory, spot groups cost what `prices` says");
        }
        prices.unwrap_or_default()
    }

    pub(super) async fn read_spot_prices(&self, types: &[String]) -> Result<SpotPrices, CallError> {
        let mut quotes: Vec<Quote> = vec![];
        for types in types.chunks(TYPES_MAX) {
            // A history that starts now holds just the prices that are in effect.
            let query = Query::new("DescribeSpotPriceHistory")
                .with("StartTime", format!("{:.0}", jiff::Timestamp::now()))
                .with_list("ProductDescription", ["Linux/UNIX"])
                .with_list("InstanceType", types);
            quotes.extend(self.clients.ec2.list(query).await?);
        }
        quotes.sort_by(|a, b| a.timestamp.cmp(&b.timestamp));
        let mut prices = SpotPrices::new();
        for quote in quotes.into_iter().filter(|quote| quote.spot_price > 0.0) {
            let price = Price::hourly(quote.spot_price);
            prices.insert((quote.instance_type, quote.availability_zone), price);
        }
        Ok(prices)
    }
}
