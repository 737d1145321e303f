// Sorts and counts words until it is killed.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace words {
template <typename Item> struct Counter {
	std::map<Item, int> counts;

	__attribute__((noipa)) void add(std::vector<Item> items)
	{
		std::sort(items.begin(), items.end());
		for (const Item &item : items)
			counts[item]++;
	}
};
}

int main()
{
	words::Counter<std::string> counter;
	std::vector<std::string> items;

	for (int number = 0; number < 5000; number++)
		items.push_back("a rather long word " + std::to_string(number * 7919 % 5003));
	auto round = [&]() __attribute__((noipa)) {
		counter.add(items);
		asm volatile("");
	};
	std::puts("{}");
	std::fflush(stdout);
	for (;;)
		round();
}
