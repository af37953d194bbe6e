//! Samples the xmax of recently dead tuples, to distinguish the horizon holders that retain them from newer ones.

use common::error::Result;
use common::ids::Xid;
use page::classified::ClassifiedPage;
use page::horizon::RewriteHorizon;
use page::visibility::TupleStatus;

const MAX_HELD_XIDS: usize = 1024;

/// The xmax of one recently dead tuple from every `stride`th page that has any.
pub struct HeldXidSample {
    xids: Vec<Xid>,
    page_count: u32,
    stride: u32,
}

impl HeldXidSample {
    pub fn new() -> Self {
        Self { xids: Vec::new(), page_count: 0, stride: 1 }
    }

    /// Returns `horizon` if every sampled xmax is a multixact, and `None` if there is no recently dead tuple.
    pub fn find_median(&self, RewriteHorizon(horizon): RewriteHorizon) -> Option<Xid> {
        let mut xids = self.xids.clone();
        xids.sort_unstable_by_key(|xid| horizon.get_age(*xid));
        (self.page_count > 0).then(|| xids.get(xids.len() / 2).copied().unwrap_or(horizon))
    }

    pub fn add_page(&mut self, page: &ClassifiedPage) -> Result<()> {
        if !page.has_tuples || !page.statuses().contains(&TupleStatus::RecentlyDead) {
            return Ok(());
        }
        if self.page_count.is_multiple_of(self.stride) {
            let mut xid = None;
            page.for_each_tuple(|tuple, state| {
                xid = xid.or(tuple.get_plain_xmax().filter(|_| state == TupleStatus::RecentlyDead));
                Ok(())
            })?;
            self.xids.extend(xid);
        }
        self.page_count += 1;
        if self.xids.len() == MAX_HELD_XIDS {
            (self.xids, self.stride) = (self.xids.iter().copied().step_by(2).collect(), 2 * self.stride);
        }
        Ok(())
    }
}
