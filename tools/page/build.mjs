// Usage: node build.mjs OUTDIR. Writes index.html, app.js, app.css and icon.svg.
import { copyFileSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

if (process.argv.length !== 3) {
  console.error("usage: node build.mjs OUTDIR");
  process.exit(2);
}
const here = fileURLToPath(new URL(".", import.meta.url));
const out = resolve(process.argv[2]);

/** The licences of these packages ask that every copy carry their notice, and minifying drops it. */
function notices(...packages) {
  const licence = (name) => readFileSync(join(here, "node_modules", name, "LICENSE"), "utf8");
  return packages.map((name) => `/*! ${name}\n\n${licence(name).trim()}\n*/`).join("\n");
}

await build({
  absWorkingDir: here,
  entryPoints: { app: "src/main.tsx" },
  outdir: out,
  bundle: true,
  minify: true,
  banner: { js: notices("preact", "uplot"), css: notices("uplot") },
  format: "esm",
  target: "es2022",
  logLevel: "warning",
});
for (const name of ["index.html", "icon.svg"]) {
  copyFileSync(join(here, "src", name), join(out, name));
}
