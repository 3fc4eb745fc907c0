"""A column of numbers as bins with shapes, for trees and links alike."""
