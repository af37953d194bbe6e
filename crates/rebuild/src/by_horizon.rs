//! Values and simulations for the current xmin horizon and for an advanced one.

/// A value for a rebuild at the current xmin horizon, and for one after it has passed all recently dead tuples.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct ByHorizon<T> {
    pub current: T,
    pub advanced: T,
}

impl<T> ByHorizon<T> {
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> ByHorizon<U> {
        ByHorizon { current: convert(self.current), advanced: convert(self.advanced) }
    }
}

/// One simulation per xmin horizon. They are equal until the first recently dead tuple, so `advanced` is cloned then.
pub struct DualSimulation<T> {
    pub current: T,
    advanced: Option<T>,
}

impl<T: Clone> DualSimulation<T> {
    pub fn new(current: T) -> Self {
        Self { current, advanced: None }
    }

    /// Applies `step` to `current` and, unless `is_recently_dead`, to `advanced`.
    #[inline]
    pub fn apply(&mut self, is_recently_dead: bool, mut step: impl FnMut(&mut T)) {
        match &mut self.advanced {
            None if is_recently_dead => self.advanced = Some(self.current.clone()),
            Some(advanced) if !is_recently_dead => step(advanced),
            _ => {}
        }
        step(&mut self.current);
    }

    pub fn as_by_horizon(&self) -> ByHorizon<&T> {
        ByHorizon { current: &self.current, advanced: self.advanced.as_ref().unwrap_or(&self.current) }
    }
}
