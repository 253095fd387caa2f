// On a phone a figure shrinks until its labels cannot be read. A tap opens it at full size.
document.addEventListener("DOMContentLoaded", () => {
  const viewer = document.body.appendChild(document.createElement("dialog"));
  viewer.className = "full-figure";
  viewer.innerHTML = '<button type="button">Close</button><div tabindex="0"></div>';
  viewer.addEventListener("click", () => viewer.close());
  // An open figure has its own entry in the history, so that Back closes it and stays here.
  window.addEventListener("popstate", () => viewer.close());
  viewer.addEventListener("close", () => history.state?.figure && history.back());

  for (const image of document.querySelectorAll(".bd-article img")) {
    // Sphinx links most figures to their files, which serves a reader with no scripts.
    let link = image.closest("a");
    if (!link) {
      link = Object.assign(document.createElement("a"), { href: image.src });
      image.replaceWith(link);
      link.append(image);
    }
    if (link.href !== image.src) continue;
    link.classList.add("figure-link");
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const full = Object.assign(new Image(), { src: image.src, alt: image.alt });
      viewer.lastChild.replaceChildren(full);
      viewer.showModal();
      if (!history.state?.figure) history.pushState({ figure: true }, "");
    });
  }
});
