// The light and the dark theme, whose colours are in style.css. The choice is the reader's own, so it is not in the address.

const THEME_KEY = "normscope.theme";
const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");
const themeColours = { light: new Map(), dark: new Map() }; // By the name of a CSS variable, without its dashes.

// A colour of the theme, such as "ink" or "line", for a chart that cannot use the style sheet.
const themeColour = (name) => themeColours[document.documentElement.dataset.theme].get(name);

function readThemeColours() {
  const selectors = { light: ":root", dark: ':root[data-theme="dark"]' };
  const rules = [...document.querySelector("style").sheet.cssRules];
  for (const [theme, colours] of Object.entries(themeColours)) {
    for (const { style } of rules.filter((rule) => [":root", selectors[theme]].includes(rule.selectorText))) {
      for (const name of style) if (name.startsWith("--")) colours.set(name.slice(2), style.getPropertyValue(name).trim());
    }
  }
}

// A copy of a chart's traces or layout, with the light theme's colours in place of the dark one's.
function inLightColours(drawing) {
  const light = new Map([...themeColours.dark].map(([name, colour]) => [colour, themeColours.light.get(name)]));
  const convert = (value) => {
    if (typeof value === "string") return value.replace(/(?<=^|color:)#[0-9a-f]{6}/g, (colour) => light.get(colour) ?? colour);
    if (Array.isArray(value)) return value.map(convert);
    if (value?.constructor !== Object) return value;
    return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, convert(part)]));
  };
  return convert(drawing);
}

// `onChange` draws the charts again.
function followTheme(onChange) {
  const root = document.documentElement, menu = $("theme");
  const wantedTheme = () => {
    const isDarkAround = IS_IN_TAB ? HOST.document.body.classList.contains("dark-mode") : SYSTEM_IS_DARK.matches;
    return menu.value || (isDarkAround ? "dark" : "light");
  };
  const update = () => {
    if (root.dataset.theme === wantedTheme()) return;
    root.dataset.theme = wantedTheme();
    onChange();
  };
  let storage;
  try {
    storage = localStorage;
  } catch {
    // A notebook's frame has none, so there the choice lasts as long as the page.
  }
  readThemeColours();
  menu.value = storage?.getItem(THEME_KEY) ?? "";
  root.dataset.theme = wantedTheme();
  menu.onchange = () => {
    update();
    storage?.setItem(THEME_KEY, menu.value);
  };
  SYSTEM_IS_DARK.onchange = update;
  if (IS_IN_TAB) new MutationObserver(update).observe(HOST.document.body, { attributeFilter: ["class"] });
}
