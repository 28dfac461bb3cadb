// Where on the page the reader is. The view keeps it as a `section`, and an `offset` in pixels below its top.

const SECTION_GAP = 8; // Pixels between the navigation and a section that it has led to.
const READING_LINE = 0.25; // The current section is the one at this share of the window's height.
// Sections grow as their data comes, so the page holds on to a place until the reader scrolls.
let isHoldingPlace = true, knownScroll = 0;

const visibleSections = () => [...document.querySelectorAll("#page > section")].filter((section) => section.checkVisibility());
const offsetIn = (section) => $("bar").offsetHeight + SECTION_GAP - section.getBoundingClientRect().top;

function showSection(id, { isStep = false } = {}) {
  notePlace();
  record({ section: id, offset: null }, { isStep: isStep && id !== view.section });
  goToPlace();
  $(id).tabIndex = -1; // The Tab key goes on from here.
  $(id).focus({ preventScroll: true });
}

function goToPlace() {
  isHoldingPlace = true;
  holdPlace();
}

function holdPlace() {
  if (isHoldingPlace && isPageVisible()) {
    const section = visibleSections().find(({ id }) => id === view.section);
    // `scrollIntoView` would also scroll a notebook around the page.
    if (section) scrollBy(0, (Number(view.offset) || 0) - offsetIn(section));
    else scrollTo(0, 0);
    knownScroll = scrollY;
  }
  drawNavigation();
}

// If the reader has scrolled. The address follows when the scrolling ends, since browsers limit how often it may change.
function notePlace() {
  if (scrollY === knownScroll || !isPageVisible()) return;
  [isHoldingPlace, knownScroll] = [false, scrollY];
  const isAtEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
  const section = scrollY > 0 && visibleSections().findLast((one) => isAtEnd || offsetIn(one) > -READING_LINE * innerHeight);
  view = viewWith({ section: section ? section.id : null, offset: section ? String(Math.round(offsetIn(section))) : null });
  drawNavigation();
}

function drawNavigation() {
  const nav = document.querySelector("nav");
  for (const link of nav.children) {
    const { section } = link.dataset, isCurrent = section === view.section;
    // A narrow window shows only some of the links.
    if (isCurrent && !link.ariaCurrent) nav.scrollLeft = link.offsetLeft - (nav.clientWidth - link.offsetWidth) / 2;
    Object.assign(link, { hidden: $(section).hidden || $("page").hidden, ariaCurrent: isCurrent ? "location" : null });
    if (!IS_INLINE) link.href = addressOf(viewWith({ section, offset: null }));
  }
}

function followPlace() {
  history.scrollRestoration = "manual";
  addEventListener("scroll", notePlace);
  addEventListener("scrollend", () => writeAddress());
  new ResizeObserver(holdPlace).observe($("page"));
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      if (!IS_INLINE && (event.ctrlKey || event.metaKey || event.shiftKey)) return; // For a new tab or window.
      event.preventDefault();
      showSection(link.dataset.section, { isStep: true });
    };
  }
}
