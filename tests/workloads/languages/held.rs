// Holds a mutex that another thread waits for. Its data is the holder's id, to resemble glibc's owner field.
use std::{process, sync::Mutex, thread, time::Duration};

static LOCK: Mutex<[u32; 4]> = Mutex::new([0; 4]);

fn main() {
    let mut guard = LOCK.lock().unwrap();
    *guard = [process::id(), 1, 0, 0];
    thread::spawn(|| drop(LOCK.lock()));
    println!("{{}}");
    thread::sleep(Duration::from_secs(3600));
}
