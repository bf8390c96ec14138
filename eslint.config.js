import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

// Exempt by name, so that any new file is linted.
const exemptFiles = [
  "charts.js",
  "dashboard/bandit.js",
  "dashboard/main.js",
  "dashboard/service.js",
  "dashboard/traffic.js",
  "dom.js",
  "playground/address.js",
  "playground/controls.js",
  "playground/engine.js",
  "playground/game.js",
  "playground/inside.js",
  "playground/main.js",
  "playground/mdp.js",
  "playground/race.js",
].map((name) => `src/regretless/web/static/${name}`);

export default defineConfig([
  globalIgnores([".venv*/", ...exemptFiles]),
  js.configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { globals: globals.browser } },
]);
