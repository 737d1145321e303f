// Holds a mutex that another thread waits for, inside the standard library's wrappers.
#include <cstdio>
#include <mutex>
#include <thread>
#include <unistd.h>

std::mutex table_lock;

void update_table()
{
	std::lock_guard<std::mutex> guard(table_lock);
}

int main()
{
	table_lock.lock();
	std::thread waiter(update_table);
	std::puts("{}");
	std::fflush(stdout);
	pause();
}
