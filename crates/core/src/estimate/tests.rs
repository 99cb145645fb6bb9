use proptest::prelude::*;

use super::*;
use crate::DEFAULT_WARM_UP;

const SAMPLE: Duration = Duration::from_secs(10);
const SAMPLES_PER_WARM_UP: usize = 30;

/// A node of 32 with pods that request 2 each, and have no workload.
struct Node {
    estimator: Estimator,
    method: Method,
    pool: SharedPool,
    pods: Vec<PodHistory>,
    tick: Tick,
}

struct Estimate {
    ratio: Hundredths,
    peak: f64,
    unmeasured: usize,
}

impl Node {
    fn new(pods: usize) -> Self {
        Self {
            estimator: Estimator::default(),
            method: Method::Peak,
            pool: SharedPool { resource: Resource::Cpu, allocatable: 32.0, is_under_pressure: false, is_blind: false },
            pods: vec![PodHistory::new(2.0); pods],
            tick: Tick::new(SAMPLE, DEFAULT_WARM_UP),
        }
    }

    fn sample(&mut self, mut usage: impl FnMut(usize) -> Option<f64>) -> Estimate {
        let resource = self.pool.resource;
        self.pods.iter_mut().enumerate().for_each(|(index, pod)| pod.record(resource, usage(index), self.tick));
        let workloads = self.pods.iter().map(|pod| Outlook::alone(resource, pod, self.tick));
        let prediction = predict(resource, workloads, Caution::default());
        let ratio = self.estimator.step(self.method, self.pool, &prediction, self.tick);
        Estimate { ratio, peak: prediction.peak, unmeasured: prediction.unmeasured }
    }

    /// The ratio after this many samples in which every pod uses the same.
    fn run(&mut self, samples: usize, usage: f64) -> f64 {
        (0..samples).map(|_| self.sample(|_| Some(usage)).ratio.value()).last().unwrap()
    }

    fn grown() -> (Self, f64) {
        let mut node = Self::new(16);
        let ratio = node.run(10 * SAMPLES_PER_WARM_UP, 0.1);
        assert!(ratio > 1.4, "{ratio}");
        (node, ratio)
    }
}

#[test]
fn katalysts_formula_gives_katalysts_numbers() {
    let cases = [
        (11.964, 0.0, 2.25),
        (12.0, 3.0, 1.78),
        (12.0, 9.0, 1.0),
        (24.0, 6.0, 2.06),
        (24.0, 12.0, 1.2),
        (0.0, 0.0, 1.0),
    ];
    for (requested, used, want) in cases {
        let got = TargetLoad::katalysts(Resource::Cpu).ratio(16.0, requested, used);
        assert!((got - want).abs() < 0.005, "{requested} {used}: {got}");
    }
}

#[test]
fn nothing_grows_during_the_warm_up_or_without_samples() {
    for method in [Method::Peak, Method::TargetLoad(TargetLoad::katalysts(Resource::Cpu))] {
        let mut node = Node { method, ..Node::new(16) };
        assert_eq!(node.run(SAMPLES_PER_WARM_UP - 1, 0.0), 1.0);
        assert!(node.run(2 * SAMPLES_PER_WARM_UP, 0.0) > 1.3);
        let blind = node.sample(|_| None);
        assert_eq!((blind.ratio, blind.peak, blind.unmeasured), (Hundredths::ONE, 32.0, 16));
    }
}

#[test]
fn the_ratio_rises_slowly_and_a_shorter_warm_up_quickens_that_in_proportion() {
    let mut node = Node::new(16);
    let mut quick = Node { tick: Tick::new(SAMPLE / 10, DEFAULT_WARM_UP / 10), ..Node::new(16) };
    let ratio = node.run(2 * SAMPLES_PER_WARM_UP, 0.1);
    assert!((1.1..=1.2).contains(&ratio), "{ratio}");
    assert_eq!(quick.run(2 * SAMPLES_PER_WARM_UP, 0.1), ratio);
}

#[test]
fn losing_the_sample_of_a_pod_above_its_request_does_not_lower_the_prediction() {
    let mut node = Node::new(1);
    node.run(2 * SAMPLES_PER_WARM_UP, 8.0);
    assert!(node.sample(|_| Some(8.0)).peak <= node.sample(|_| None).peak);
}

#[test]
fn one_busy_sample_takes_the_room_away() {
    assert_eq!(Node::grown().0.run(1, 2.0), 1.0);
}

#[test]
fn pressure_leaves_room_for_no_further_pod_and_the_ratio_returns_slowly() {
    let (mut node, ratio) = Node::grown();
    node.pods.extend([PodHistory::new(2.0); 4]);
    node.pool.is_under_pressure = true;
    assert_eq!(node.run(5 * SAMPLES_PER_WARM_UP, 0.1), 1.23);
    node.pool.is_under_pressure = false;
    assert!(node.run(1, 0.1) < 1.3 && node.run(5 * SAMPLES_PER_WARM_UP, 0.1) > ratio);
}

#[test]
fn a_node_that_could_miss_pressure_keeps_its_ratio_or_falls_but_never_rises() {
    let mut node = Node::new(16);
    let ratio = node.run(2 * SAMPLES_PER_WARM_UP, 0.1);
    node.pool.is_blind = true;
    assert!(ratio > 1.0 && node.run(5 * SAMPLES_PER_WARM_UP, 0.1) == ratio);
    assert!(node.run(1, 2.0) < ratio);
}

#[test]
fn a_steady_node_with_noise_rests() {
    let mut node = Node::new(20);
    let mut random = fastrand::Rng::with_seed(17);
    let mut hours =
        |hours: usize| Vec::from_iter((0..hours * 360).map(|_| node.sample(|_| Some(0.4 + 0.3 * random.f64())).ratio));
    hours(1);
    let mut ratios = hours(12);
    ratios.dedup();
    assert!(ratios.len() <= 6 && ratios[0] > Hundredths::ONE, "{ratios:?}");
}

#[test]
fn small_pods_above_their_requests_on_an_empty_node_do_not_spoil_its_future() {
    let mut node = Node { pods: vec![PodHistory::new(0.05); 3], ..Node::new(0) };
    assert_eq!(node.run(10 * SAMPLES_PER_WARM_UP, 0.2), 1.0);
    node.pods = Node::new(16).pods;
    assert!((node.run(10 * SAMPLES_PER_WARM_UP, 0.1) - Node::grown().1).abs() < 0.05);
}

#[test]
fn a_spike_leaves_with_its_pods() {
    let (mut node, ratio) = Node::grown();
    assert_eq!(node.run(SAMPLES_PER_WARM_UP, 4.0), 1.0);
    node.pods = Node::new(16).pods;
    assert!((node.run(10 * SAMPLES_PER_WARM_UP, 0.1) - ratio).abs() < 0.05);
}

#[test]
fn a_rung_falls_at_once_and_rises_a_stair_at_a_time() {
    let at = |seconds: i64| crate::Timestamp::from_millis(seconds * 1000);
    let pool = Node::new(0).pool;
    for (case, wanted, pool, now, want, again_at) in [
        ("it falls", 1.22, pool, 1, 1.2, None),
        ("it rests", 1.54, pool, 900, 1.5, None),
        ("it is too soon to rise", 3.0, pool, 60, 1.5, Some(90)),
        ("a long rest earns no more than one stair", 3.0, pool, 900, 1.56, Some(990)),
        ("the report is old", 3.0, SharedPool { is_blind: true, ..pool }, 900, 1.5, None),
    ] {
        let rung = Rung { ratio: Hundredths::below(1.5), since: at(0) };
        let (next, next_at) = rung.follow(wanted, pool, &Prediction::default(), DEFAULT_WARM_UP, at(now));
        assert_eq!((next.ratio.value(), next_at), (want, again_at.map(at)), "{case}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn losing_a_sample_of_an_idle_pod_never_raises_the_ratio(
        count in 1..30usize,
        usage in 0.0..0.5f64,
        lost in 0..30usize,
    ) {
        let tick = Tick::new(DEFAULT_WARM_UP, DEFAULT_WARM_UP);
        let [mut whole, mut holed] = [(); 2].map(|()| Node { tick, ..Node::new(count) });
        prop_assert_eq!(whole.run(20, usage), holed.run(20, usage));
        let with_a_hole = holed.sample(|index| (index != lost).then_some(usage));
        prop_assert!(with_a_hole.ratio <= whole.sample(|_| Some(usage)).ratio);
    }

    #[test]
    fn whatever_comes_in_the_ratio_stays_in_range_and_leaves_no_room_that_is_in_use(
        allocatable in prop_oneof![Just(0.0), 0.1..64.0f64],
        is_cpu: bool,
        rounds in prop::collection::vec(
            (0..100_000u64, prop::array::uniform4(prop_oneof![0.0..3.0, prop::num::f64::ANY])),
            1..20,
        ),
    ) {
        let mut node = Node::new(4);
        node.pool = SharedPool { allocatable, resource: Resource::ALL[usize::from(is_cpu)], ..node.pool };
        for (seconds, usages) in rounds {
            node.tick = Tick::new(Duration::from_secs(seconds), DEFAULT_WARM_UP);
            let ratio = node.sample(|index| Some(usages[index])).ratio.value();
            let used: f64 = node.pods.iter().map(|pod| pod.usage.unwrap_or(pod.request)).sum();
            prop_assert!((1.0..=10.0).contains(&ratio));
            prop_assert!(node.estimator.is_sound() && node.pods.iter().all(PodHistory::is_sound));
            prop_assert!(ratio == 1.0 || ratio * allocatable - 8.0 <= allocatable - used + 1e-9);
        }
    }
}
