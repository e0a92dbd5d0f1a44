// Sorting, filtering and paging the table of clips.
if (document.getElementById("clips")) {
  const PAGE = 25;
  const TEXT_COLUMNS = 2;
  const section = document.getElementById("clips");
  const form = section.querySelector("form");
  const body = section.querySelector("tbody");
  const headings = [...section.querySelectorAll("th")];
  const more = section.querySelector(".more");
  const worstFirst = [...body.rows];
  let sorted = worstFirst;
  let limit = PAGE;

  const numberIn = (row, column) => parseFloat(row.cells[column]?.textContent);

  function passes(row) {
    const { finding, corpus, measure, least, most, text } = form.elements;
    const codes = row.dataset.findings.split(" ").filter(Boolean);
    const special = { "": true, "+": codes.length > 0, "-": codes.length === 0 };
    const value = numberIn(row, TEXT_COLUMNS + Number(measure.value));
    return (
      (special[finding.value] ?? codes.includes(finding.value)) &&
      (!corpus.value || corpus.value === row.dataset.corpus) &&
      (!least.value || value >= Number(least.value)) &&
      (!most.value || value <= Number(most.value)) &&
      row.textContent.toLowerCase().includes(text.value.toLowerCase())
    );
  }

  function show() {
    const passing = sorted.filter(passes);
    body.replaceChildren(...passing.slice(0, limit));
    more.hidden = passing.length <= limit;
    const chosen = form.elements.finding.selectedOptions[0];
    const inAll = chosen.dataset.count ? ` The corpora have ${Number(chosen.dataset.count).toLocaleString("en")} with ${chosen.value}.` : "";
    section.querySelector(".count").textContent = `Showing ${body.rows.length} of ${passing.length} listed.${inAll}`;
  }

  function compare(first, second, column, sign) {
    if (column < TEXT_COLUMNS) {
      return sign * first.cells[column].textContent.localeCompare(second.cells[column].textContent, "en", { numeric: true });
    }
    const [one, other] = [numberIn(first, column), numberIn(second, column)];
    return isNaN(one) - isNaN(other) || sign * (one - other) || 0; // what was not measured goes last
  }

  // A heading sorts upwards, then downwards, then goes back to worst first.
  headings.forEach((heading, column) => {
    heading.querySelector("button").addEventListener("click", () => {
      const order = { null: "ascending", ascending: "descending", descending: null }[heading.ariaSort];
      for (const each of headings) each.ariaSort = each === heading ? order : null;
      const sign = order === "ascending" ? 1 : -1;
      sorted = order ? worstFirst.toSorted((first, second) => compare(first, second, column, sign)) : worstFirst;
      show();
    });
  });
  for (const link of document.querySelectorAll("[data-finding]")) {
    link.addEventListener("click", () => {
      form.reset();
      form.elements.finding.value = link.dataset.finding;
      show();
    });
  }
  form.addEventListener("input", () => {
    limit = PAGE;
    show();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => {
    limit += 4 * PAGE;
    show();
  });
  show();
}
