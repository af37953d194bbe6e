//! The Poisson arrival schedule of a run with `rate`. Clients of any worker dequeue from a shared queue, like the
//! clients of one pgbench thread. Only a counter is shared: each worker generates the same times from the same seed.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytemuck::Zeroable;
use common::rng::Random;

/// The number of dequeued arrivals.
#[derive(Zeroable)]
pub struct ArrivalQueue {
    warmup_count: AtomicU64,
    measured_count: AtomicU64,
}

/// One worker's position in a sequence of arrivals.
struct ArrivalCursor {
    random: Random,
    generated_count: u64,
    offset: Duration,
}

/// The warm-up has a separate sequence, so that its backlog does not delay the measured transactions.
pub struct ArrivalSchedule<'a> {
    queue: &'a ArrivalQueue,
    mean_interval_seconds: f64,
    warmup_cursor: RefCell<ArrivalCursor>,
    measured_cursor: RefCell<ArrivalCursor>,
}

impl<'a> ArrivalSchedule<'a> {
    pub fn new(queue: &'a ArrivalQueue, seed: u64, rate: f64) -> Self {
        let create_cursor =
            || RefCell::new(ArrivalCursor { random: Random::new(seed), generated_count: 0, offset: Duration::ZERO });
        Self {
            queue,
            mean_interval_seconds: 1.0 / rate,
            warmup_cursor: create_cursor(),
            measured_cursor: create_cursor(),
        }
    }

    /// Returns the time of the next unclaimed arrival, as an offset from the start of its sequence.
    #[inline]
    pub fn dequeue_arrival(&self, is_warmup: bool) -> Duration {
        let (dequeued_count, cursor) = if is_warmup {
            (&self.queue.warmup_count, &self.warmup_cursor)
        } else {
            (&self.queue.measured_count, &self.measured_cursor)
        };
        let (index, cursor) = (dequeued_count.fetch_add(1, Relaxed), &mut *cursor.borrow_mut());
        while cursor.generated_count <= index {
            cursor.offset += Duration::from_secs_f64(cursor.random.next_poisson_interval(self.mean_interval_seconds));
            cursor.generated_count += 1;
        }
        cursor.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_with_shared_queue_dequeue_one_arrival_sequence() {
        let (private_queue, shared_queue) = (ArrivalQueue::zeroed(), ArrivalQueue::zeroed());
        let reference = ArrivalSchedule::new(&private_queue, 7, 100.0);
        let workers = [(); 3].map(|()| ArrivalSchedule::new(&shared_queue, 7, 100.0));
        for index in 0..1000 {
            workers[0].dequeue_arrival(true);
            assert_eq!(workers[index * index % 7 % 3].dequeue_arrival(false), reference.dequeue_arrival(false));
        }
    }
}
