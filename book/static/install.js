// The build cannot know where the site will be served, so the install lines say SITE. Fill it in.
{
  // This file is in _static. Encode what a shell would read inside double quotes.
  const site = new URL("..", document.currentScript.src).href
    .replace(/\/$/, "")
    .replace(/[$!;]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`);

  document.addEventListener("DOMContentLoaded", () => {
    for (const word of document.querySelectorAll("#install pre span")) {
      word.textContent = word.textContent.replace("SITE/", () => `${site}/`);
    }
    for (const name of document.querySelectorAll("#install p code")) {
      if (name.textContent === "SITE") name.closest("p").remove(); // It says to do this by hand.
    }
  });
}
