//! The estimators that can be replayed, by name.

mod baselines;
mod product;

use std::fmt;
use std::str::FromStr;

use plimsoll_core::estimate::{Method, TargetLoad};
use plimsoll_core::{PerResource, Resource};

use crate::case::Case;
use crate::simulation::{MAX_RATIO, Policy};

/// `warm` and `history` are in steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spec {
    /// The product's two, with their defaults.
    Peak,
    TargetLoad,
    Static(f64),
    /// The bare formula, with none of the agent's caution.
    Katalyst(TargetLoad),
    NSigma {
        n: f64,
        warm: usize,
        history: usize,
    },
    Percentile {
        margin: f64,
        percent: f64,
        warm: usize,
        history: usize,
    },
    Oracle,
}

impl Spec {
    /// The baselines have the settings that did best within budget on the public traces.
    pub fn all(resource: Resource, step_seconds: u64) -> Vec<Self> {
        let steps = |hours: u64| (hours * 3600).div_ceil(step_seconds) as usize;
        let n = PerResource { cpu: 3.0, memory: 8.5 }[resource];
        let warm = steps(PerResource { cpu: 24, memory: 6 }[resource]);
        let history = steps(PerResource { cpu: 72, memory: 24 }[resource]);
        let percentile_warm = steps(PerResource { cpu: 24, memory: 12 }[resource]);
        vec![
            Self::Peak,
            Self::TargetLoad,
            Self::Static(1.0),
            Self::Static(1.45),
            Self::Static(2.0),
            Self::Katalyst(TargetLoad::katalysts(resource)),
            Self::NSigma { n, warm, history },
            Self::Percentile { margin: 1.0, percent: 99.0, warm: percentile_warm, history },
            Self::Oracle,
        ]
    }

    /// Only the product has relief.
    pub(crate) fn evicts(self) -> bool {
        matches!(self, Self::Peak | Self::TargetLoad)
    }

    pub(crate) fn start(self, case: Case<'_>) -> Box<dyn Policy + '_> {
        match self {
            Self::Peak => Box::new(product::Product::new(Method::Peak, case)),
            Self::TargetLoad => {
                Box::new(product::Product::new(Method::TargetLoad(TargetLoad::katalysts(case.resource)), case))
            }
            Self::Static(ratio) => Box::new(baselines::Static(ratio)),
            Self::Katalyst(loads) => Box::new(loads),
            Self::NSigma { n, warm, history } => Box::new(baselines::NSigma::new(n, warm, history, case)),
            Self::Percentile { margin, percent, warm, history } => {
                Box::new(baselines::Percentile::new(margin, percent, warm, history, case))
            }
            Self::Oracle => Box::new(baselines::Oracle::new(case)),
        }
    }
}

impl FromStr for Spec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, list) = text.split_once(':').map_or((text, None), |(name, list)| (name, Some(list)));
        let numbers =
            list.into_iter().flat_map(|list| list.split(',')).map(|text| text.trim().parse().unwrap_or(f64::NAN));
        let is_share = |number: f64| number > 0.0 && number <= 1.0;
        let is_weight = |number: f64| (0.0..=1000.0).contains(&number);
        let are_steps = |steps: [f64; 2]| steps.iter().all(|count| (1.0..=1e6).contains(count) && count.fract() == 0.0);
        Ok(match (name, &numbers.collect::<Vec<f64>>()[..]) {
            ("peak", []) => Self::Peak,
            ("target-load", []) => Self::TargetLoad,
            ("oracle", []) => Self::Oracle,
            ("static", &[ratio]) if (1.0..=MAX_RATIO).contains(&ratio) => Self::Static(ratio),
            ("static", _) => return Err("write static:RATIO with a ratio from 1 to 10, such as static:1.5"),
            ("katalyst", &[target, assumed]) if is_share(target) && is_share(assumed) => {
                Self::Katalyst(TargetLoad { target, assumed })
            }
            ("katalyst", _) => {
                return Err("write katalyst:TARGET,LOAD with two shares up to 1, such as katalyst:0.6,0.4");
            }
            ("nsigma", &[n, warm, history]) if is_weight(n) && are_steps([warm, history]) => {
                Self::NSigma { n, warm: warm as usize, history: history as usize }
            }
            ("nsigma", _) => {
                return Err("write nsigma:N,WARM,HISTORY with the last two in steps, such as nsigma:3,288,864");
            }
            ("percentile", &[margin, percent, warm, history])
                if is_weight(margin) && is_share(percent / 100.0) && are_steps([warm, history]) =>
            {
                Self::Percentile { margin, percent, warm: warm as usize, history: history as usize }
            }
            ("percentile", _) => return Err("write percentile:MARGIN,Q,WARM,HISTORY, such as percentile:1,99,288,864"),
            _ => return Err("write peak, target-load, oracle, static:…, katalyst:…, nsigma:… or percentile:…"),
        })
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peak => f.write_str("peak"),
            Self::TargetLoad => f.write_str("target-load"),
            Self::Static(ratio) => write!(f, "static:{ratio}"),
            Self::Katalyst(TargetLoad { target, assumed }) => write!(f, "katalyst:{target},{assumed}"),
            Self::NSigma { n, warm, history } => write!(f, "nsigma:{n},{warm},{history}"),
            Self::Percentile { margin, percent, warm, history } => {
                write!(f, "percentile:{margin},{percent},{warm},{history}")
            }
            Self::Oracle => f.write_str("oracle"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_a_wrong_setting_is_refused() {
        for spec in Spec::all(Resource::Memory, 300) {
            assert_eq!(spec.to_string().parse(), Ok(spec));
        }
        for text in
            ["", "peak:1", "static", "static:0.5", "static:NaN", "katalyst:60,40", "nsigma:3,0,1", "percentile:1,0,1,1"]
        {
            assert!(text.parse::<Spec>().is_err(), "{text}");
        }
    }
}
