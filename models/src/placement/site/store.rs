//! One gateway's disk, and the link on which it downloads one layer after another.

use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Absent,
    Queued,
    Present,
}

#[derive(Clone, Copy)]
struct Slot {
    state: State,
    /// Tasks on this gateway that need the layer.
    users: u32,
    last_used: f64,
}

#[derive(Clone, Copy)]
pub struct Source {
    /// `None` is the registry.
    pub neighbour: Option<usize>,
    /// Bytes a second.
    pub rate: f64,
}

pub struct Store<'a> {
    sizes: &'a [f64],
    slots: Vec<Slot>,
    queue: VecDeque<(usize, Source)>,
    /// When the first in the queue began.
    began: f64,
    /// A layer takes its room when it is queued.
    pub free: f64,
    /// Bytes that came from the registry, and from neighbours, with those of downloads that broke off.
    pub downloaded: f64,
    pub copied: f64,
}

impl<'a> Store<'a> {
    /// Holds as many of `cached` as fit.
    pub fn new(sizes: &'a [f64], disk: f64, cached: impl Iterator<Item = usize>) -> Self {
        let mut slots = vec![Slot { state: State::Absent, users: 0, last_used: 0.0 }; sizes.len()];
        let mut free = disk;
        for layer in cached {
            if slots[layer].state == State::Absent && sizes[layer] <= free {
                slots[layer].state = State::Present;
                free -= sizes[layer];
            }
        }
        Self { sizes, slots, queue: VecDeque::new(), began: 0.0, free, downloaded: 0.0, copied: 0.0 }
    }

    fn bytes(&self, image: &[usize], state: State) -> f64 {
        image.iter().filter(|&&layer| self.slots[layer].state == state).map(|&layer| self.sizes[layer]).sum()
    }

    /// Bytes of the image that are neither here nor on their way.
    pub fn absent(&self, image: &[usize]) -> f64 {
        self.bytes(image, State::Absent)
    }

    pub fn present(&self, image: &[usize]) -> f64 {
        self.bytes(image, State::Present)
    }

    pub fn has(&self, image: &[usize]) -> bool {
        image.iter().all(|&layer| self.slots[layer].state == State::Present)
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.queue.iter().filter_map(|(_, source)| source.neighbour)
    }

    /// The bytes of the image that have yet to come, and those of others that would come before the last.
    pub fn outlook(&self, image: &[usize], now: f64) -> (f64, f64) {
        let absent = self.absent(image);
        let (mut own, mut others, mut before_own) = (0.0, 0.0, 0.0);
        for (at, &(layer, source)) in self.queue.iter().enumerate() {
            let left = self.sizes[layer] - if at == 0 { self.received(now) } else { 0.0 };
            if image.contains(&layer) {
                (own, before_own) = (own + left, others);
            } else if !self.gives_way(layer, source) {
                others += left;
            }
        }
        (own + absent, if absent > 0.0 { others } else { before_own })
    }

    /// A copy that no task waits for.
    fn gives_way(&self, layer: usize, source: Source) -> bool {
        source.neighbour.is_some() && self.slots[layer].users == 0
    }

    /// Of the first in the queue.
    fn received(&self, now: f64) -> f64 {
        self.queue
            .front()
            .map_or(0.0, |&(layer, from)| ((now - self.began) * from.rate).min(self.sizes[layer]))
    }

    /// What may be evicted to make room for `image`.
    fn unused(&self, image: &[usize]) -> impl Iterator<Item = usize> {
        let is_unused = |&layer: &usize| {
            self.slots[layer].state == State::Present
                && self.slots[layer].users == 0
                && !image.contains(&layer)
        };
        (0..self.slots.len()).filter(is_unused)
    }

    /// Eq. 7.
    pub fn can_hold(&self, image: &[usize]) -> bool {
        let short = self.absent(image) - self.free;
        short <= 0.0 || short <= self.unused(image).map(|layer| self.sizes[layer]).sum()
    }

    /// Queues what is absent. Copies give way, and the least recently used layers are evicted to make room.
    pub fn request(&mut self, image: &[usize], source: Source, now: f64) {
        if !self.has(image) {
            self.drop_where(Self::gives_way, now);
        }
        while self.free < self.absent(image)
            && let Some(layer) = self
                .unused(image)
                .min_by(|&a, &b| self.slots[a].last_used.total_cmp(&self.slots[b].last_used))
        {
            self.forget(layer);
        }
        if self.is_idle() {
            self.began = now;
        }
        for &layer in image {
            if self.slots[layer].state == State::Absent {
                self.slots[layer].state = State::Queued;
                self.slots[layer].last_used = now;
                self.free -= self.sizes[layer];
                self.queue.push_back((layer, source));
            }
        }
    }

    fn forget(&mut self, layer: usize) {
        self.slots[layer].state = State::Absent;
        self.free += self.sizes[layer];
    }

    pub fn pin(&mut self, image: &[usize]) {
        image.iter().for_each(|&layer| self.slots[layer].users += 1);
    }

    pub fn release(&mut self, image: &[usize], now: f64) {
        for &layer in image {
            self.slots[layer].users -= 1;
            self.slots[layer].last_used = now;
        }
    }

    /// When the first in the queue will be complete.
    pub fn next_arrival(&self) -> Option<f64> {
        self.queue.front().map(|&(layer, source)| self.began + self.sizes[layer] / source.rate)
    }

    pub fn complete(&mut self, now: f64) {
        if let Some(layer) = self.pop(now) {
            self.slots[layer].state = State::Present;
        }
    }

    fn pop(&mut self, now: f64) -> Option<usize> {
        let received = self.received(now);
        let (layer, source) = self.queue.pop_front()?;
        *(if source.neighbour.is_some() { &mut self.copied } else { &mut self.downloaded }) += received;
        self.began = now;
        Some(layer)
    }

    /// Drops the downloads from a source that is `lost`.
    pub fn abort(&mut self, lost: impl Fn(Source) -> bool, now: f64) {
        self.drop_where(|_, _, source| lost(source), now);
    }

    /// What a dropped download had received is lost.
    fn drop_where(&mut self, is_dropped: impl Fn(&Self, usize, Source) -> bool, now: f64) {
        while let Some(at) = self.queue.iter().position(|&(layer, source)| is_dropped(self, layer, source))
            && let Some(layer) =
                if at == 0 { self.pop(now) } else { self.queue.remove(at).map(|(layer, _)| layer) }
        {
            self.forget(layer);
        }
    }
}
