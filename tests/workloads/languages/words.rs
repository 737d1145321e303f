// Sorts and counts words until it is killed.
use std::collections::HashMap;

struct Counter<Item> {
    counts: HashMap<Item, u64>,
}

impl<Item: Ord + std::hash::Hash> Counter<Item> {
    #[inline(never)]
    fn add(&mut self, mut items: Vec<Item>) {
        items.sort();
        for item in items {
            *self.counts.entry(item).or_default() += 1;
        }
    }
}

fn main() {
    let mut counter = Counter { counts: HashMap::new() };
    println!("{{}}");
    loop {
        counter.add((0..5000).map(|number| format!("word {}", number * 7919 % 5003)).collect());
    }
}
