// Sorts and counts words until it is killed.
function count() {
  const items = Array.from({ length: 5000 }, (_, number) => `word ${(number * 7919) % 5003}`);
  const counts = new Map();
  for (const item of items.sort()) counts.set(item, (counts.get(item) ?? 0) + 1);
  return JSON.stringify([...counts]).length;
}

function round() {
  for (let turn = 0; turn < 10; turn++) count();
  setImmediate(round);
}

console.log("{}");
round();
