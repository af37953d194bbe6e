//! The seeds of each client's random number generators.

use common::rng::Random;

use super::options::RunOptions;

/// The seeds of a client's random number generators.
pub struct ClientSeeds {
    pub client_id: usize,
    pub value_seed: u64,
    pub default_seed: u64,
    pub script_seed: u64,
    pub schedule_seed: u64,
}

impl ClientSeeds {
    /// Reseeds a client whose worker was restarted. It would otherwise repeat its random values, and so its keys.
    pub fn for_restart(self, restart_count: u64) -> Self {
        Self {
            value_seed: self.value_seed.wrapping_add(restart_count),
            script_seed: self.script_seed.wrapping_add(restart_count),
            ..self
        }
    }
}

/// Generates the seeds in the same order as pgbench with one thread per client, so equal seeds give equal values.
pub fn generate_seeds(options: &RunOptions) -> impl Iterator<Item = ClientSeeds> + use<> {
    let mut base_random = Random::new(options.seed as u64);
    let value_seeds: Vec<u64> = (0..options.clients).map(|_| base_random.next_u64()).collect();
    let default_seed = if options.variables.contains_key("default_seed") { 0 } else { base_random.next_u64() };
    value_seeds.into_iter().enumerate().map(move |(client_id, value_seed)| {
        let [script_seed, schedule_seed, _for_log_sampling] = [(); 3].map(|()| base_random.next_u64());
        ClientSeeds { client_id, value_seed, default_seed, script_seed, schedule_seed }
    })
}
