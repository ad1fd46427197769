// Data to try the page with. Each call gives the next sample, and the same ones on every visit.

// This seed is a chosen one: from Compare's first start, batch leaves a centre between two blobs, and sampled frees it.
// Few seeds do that, so the page says so.
const FIRST_BLOBS_SEED = 5;

const CUSTOMERS = 2000;
const COLUMNS = ["age", "income", "visits", "basket"];
const SPREADS = [4, 7000, 1, 10];
const PLANS = [
  { plan: "student", share: 0.4, growth: -0.05, means: [25, 24000, 9, 36] },
  { plan: "family", share: 0.3, growth: 0.02, means: [39, 62000, 5, 120] },
  { plan: "premium", share: 0.2, growth: 0.16, means: [48, 115000, 12, 85] },
  { plan: "senior", share: 0.1, growth: 0, means: [70, 36000, 3.5, 38] },
];

let blobsMade = 0;
let monthsMade = 0;

export function makeBlobs(shape) {
  const seed = FIRST_BLOBS_SEED + blobsMade++;
  return { name: `sample-blobs-${blobsMade}`, blobs: { ...shape, seed }, isChosen: seed === FIRST_BLOBS_SEED };
}

/** The plans' shares move from month to month. */
export function makeCustomers() {
  const month = monthsMade++ % 12;
  const draw = createNormal(month + 1);
  const rows = PLANS.flatMap(({ plan, share, growth, means }) => {
    const length = Math.round(CUSTOMERS * share * (1 + growth) ** month);
    return Array.from({ length }, () => [
      ...means.map((mean, column) => Math.round(mean + SPREADS[column] * draw())),
      plan,
    ]);
  });
  const lines = [["customer_id", ...COLUMNS, "plan"], ...rows.map((row, index) => [1001 + index, ...row])];
  const name = `customers-2026-${String(month + 1).padStart(2, "0")}.csv`;
  return { name, file: new File([lines.join("\n")], name), isSample: true };
}

/** Park and Miller's generator, through the Box-Muller transform. Math.random takes no seed. */
function createNormal(seed) {
  let current = seed * 7919;
  const uniform = () => (current = (current * 48271) % 2147483647) / 2147483647;
  return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}
